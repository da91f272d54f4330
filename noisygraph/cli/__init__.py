"""The `noisygraph` command. Tables go to standard output, and all else to standard error."""

import argparse
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

import noisygraph as ng
from noisygraph.cli import audit, classify, cluster, demo

__all__ = ["main"]

_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    options = build_parser().parse_args(arguments)
    try:
        with _messages_to_stderr():
            options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # As after `| head`. Python would fail again on its last flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        print("noisygraph: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except (ValueError, OSError, MemoryError, ImportError) as error:
        print(f"noisygraph: error: {_one_line(error)}", file=sys.stderr)
        return 1
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"noisygraph: error: {message} (see {self.prog} --help)\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="noisygraph",
        description="Learn on graphs whose labels and edges are partly wrong.",
        epilog="example: noisygraph audit edges.csv --labels categories.csv -o review",
    )
    parser.add_argument("--version", action="version", version=f"noisygraph {ng.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    for module in classify, audit, cluster, demo:
        module.register(commands)
    return parser


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).splitlines()) or "out of memory"


@contextmanager
def _messages_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("noisygraph"), logging.StreamHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: logger.warning(f"warning: {message}")
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
