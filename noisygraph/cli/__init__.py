"""The `noisygraph` command. Tables go to standard output, and all else to standard error."""

import argparse
import logging
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import noisygraph as ng
from noisygraph.backends.scheduler import connect
from noisygraph.cli import audit, classify, cluster, demo

__all__ = ["main"]

_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    options = _parse(arguments)
    try:
        with (
            _exit_on_sigterm(),
            _messages_to_stderr(),
            connect(options.scheduler) as options.client,
        ):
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


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    options, rest = parser.parse_known_args(arguments)
    # argparse gives up on an optional EDGES once it has passed MODEL and met an option.
    if options.run is classify.predict and not options.edges and rest and rest[0][:1] != "-":
        options.edges = Path(rest.pop(0))
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if options.needs_one_of and not any(vars(options)[name] for name in options.needs_one_of):
        names = ("EDGES" if name == "edges" else f"--{name}" for name in options.needs_one_of)
        parser.error(f"give {' or '.join(names)}")
    return options


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return re.sub(r"\s*\n(?!- )", " ", str(error).strip()) or "out of memory"  # A list stays one.


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Python would otherwise end at once, and leave its partial files behind."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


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
