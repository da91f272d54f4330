"""Helper threads that can join a compiled loop within a microsecond.

A pool of Python threads takes longer to start a job than a small sparse product takes to run, and
numba's own threads are safe under either threads or `fork`, but not both. So helpers wait in
compiled code, watching a *board* of 64-bit words, and sleep when it has been empty for a while.

A caller posts its task there, and takes parts from the front while helpers take them from the back.
It waits only for parts that have begun. So a helper that is asleep, or has no core, costs nothing,
and a caller who finds the board taken does all of its parts alone.
"""

import ctypes
import os
import threading
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import ndarray

from noisygraph.backends.jit import Function, compiler, exact_kernel, inner_kernel
from noisygraph.backends.limits import in_pool_thread, usable_cores

# Costs are rough nanoseconds of one core's time. A smaller part is not worth handing over.
_LEAST_PART = 8_000
_PARTS_A_ROUND = 256
_ROUND = 200_000_000  # Python hears Ctrl-C only between rounds.
_PATIENCE = 1000  # looks at an empty board before a helper sleeps: under a millisecond

# The board. The word `_UNCLAIMED` holds the first such part, and above it the end of their range.
# After these words, each helper has one that says whether it sleeps, and one for its lock.
_TAKEN, _UNCLAIMED, _FINISHED, _TASK, _ARGUMENTS, _DISMISSED, _HELPERS = range(7)
_BITS = 32
_NO_HELPERS = np.ones(_HELPERS, np.int64)  # This board is always taken.

_yield_core = types.ExternalFunction(
    "SwitchToThread" if os.name == "nt" else "sched_yield", types.intc()
)
# Python's own locks work on every system, and need no GIL.
_acquire = types.ExternalFunction("PyThread_acquire_lock", types.intc(types.intp, types.intc))
_release = types.ExternalFunction("PyThread_release_lock", types.void(types.intp))


def run(task: Function, cost: int, *arguments: Any) -> None:
    """Call the inner kernel `task(part, n_parts, *arguments)` for each part, on the free cores.

    The number of parts follows from `cost` alone. A task must not raise.
    """
    entry = _entry(task)
    if cost < 2 * _LEAST_PART:
        return entry(_NO_HELPERS, 0, 1, 1, arguments)
    board = _NO_HELPERS if in_pool_thread() else _team().board
    size = min(cost // _LEAST_PART, _PARTS_A_ROUND)
    n_parts = size * (1 + cost // _ROUND)
    for first in range(0, n_parts, size):
        entry(board, first, first + size, n_parts, arguments)
    return None


@inner_kernel
def share(part: int, n_parts: int, count: int) -> tuple[int, int]:
    """In a task, return where one part's even share of `count` items starts and stops."""
    return count * part // n_parts, count * (part + 1) // n_parts


@cache
def _entry(task: Function) -> Function:
    def entry(board: ndarray, first: int, stop: int, n_parts: int, arguments: tuple) -> None:
        function, packed = _pack(task, n_parts, arguments)
        _lead(board, first, stop, function, packed)

    entry.__qualname__ = task.__name__
    source = task.__module__.partition(".")[2].replace(".", "/")
    return compiler("backends/sparse_product.py", f"{source}.py", allocates=False)(entry)


class _Team:
    """A board and its helpers, which are one fewer than the usable cores."""

    def __init__(self) -> None:
        n_helpers = usable_cores() - 1
        self.board = np.zeros(_HELPERS + 2 * n_helpers, np.int64)
        self.slots = range(_HELPERS, len(self.board), 2)
        self.threads: list[threading.Thread] = []
        new_lock = ctypes.PYFUNCTYPE(ctypes.c_ssize_t)(("PyThread_allocate_lock", ctypes.pythonapi))
        self.board[_HELPERS + 1 :: 2] = [new_lock() for _ in range(n_helpers)]

    def start(self) -> None:
        if self.slots:  # A helper that compiled this itself could hold numba's lock at a fork.
            _help(_NO_HELPERS, 0)
        with suppress(RuntimeError):  # The system may have no more threads to give.
            for slot in self.slots:
                work = partial(self._serve, slot, threading.get_native_id())
                thread = threading.Thread(target=work, name="noisygraph", daemon=True)
                thread.start()
                self.threads.append(thread)

    def _serve(self, slot: int, starter: int) -> None:
        # Under gevent this is no thread of its own, and waiting here would stop the whole process.
        if threading.get_native_id() != starter:
            _help(self.board, slot)

    def dismiss(self) -> None:
        self.board[_DISMISSED] = 1
        for thread, slot in zip(self.threads, self.slots, strict=False):
            while thread.is_alive():
                _wake(self.board, slot)
                thread.join(1e-3)


_running: dict[str, _Team] = {}  # It holds one team at most.


def _team() -> _Team:
    if (team := _running.get("team")) is None:
        # Of threads that race to this point, one starts its team. A lock would not survive a fork.
        team = _running.setdefault("team", new := _Team())
        if team is new:
            team.start()
    return team


def dismiss() -> None:
    """End the helpers. The next task that is large enough starts new ones."""
    if (team := _running.pop("team", None)) is not None:
        team.dismiss()


if hasattr(os, "register_at_fork"):  # Python warns of a fork in a process that has threads.
    os.register_at_fork(before=dismiss, after_in_child=_running.clear)


@inner_kernel
def _lead(board: ndarray, first: int, stop: int, function: int, packed: int) -> None:
    """Post the parts from `first` to `stop`, work on them, and return when all are finished."""
    if _load(board, _TAKEN) or not _replace(board, _TAKEN, 0, 1):
        for part in range(first, stop):
            _call(function, packed, part)
        return
    board[_TASK], board[_ARGUMENTS], board[_FINISHED] = function, packed, first
    _replace(board, _UNCLAIMED, board[_UNCLAIMED], stop << _BITS | first)
    for slot in range(_HELPERS, len(board), 2):
        if slot < _HELPERS + 2 * (stop - first - 1):
            _wake(board, slot)
    while _do_a_part(board, True):
        pass
    while _load(board, _FINISHED) < stop:
        _yield_core()
    _replace(board, _TAKEN, 1, 0)


@exact_kernel
def _help(board: ndarray, slot: int) -> None:
    idle = 0
    if slot:
        _acquire(board[slot + 1], 1)  # Held, the lock makes the next call wait for `_wake`.
    while not _load(board, _DISMISSED):
        if _do_a_part(board, False):
            idle = 0
        elif idle < _PATIENCE:
            idle += 1
            _yield_core()
        else:
            _replace(board, slot, 0, 1)
            _acquire(board[slot + 1], 1)
            idle = 0


@inner_kernel
def _do_a_part(board: ndarray, from_front: bool) -> bool:
    """Try to claim a part and do it. Return False if there is none."""
    unclaimed = _load(board, _UNCLAIMED)
    first = unclaimed & (1 << _BITS) - 1
    stop = unclaimed >> _BITS
    if first == stop:
        return False
    if _replace(board, _UNCLAIMED, unclaimed, unclaimed + (1 if from_front else -(1 << _BITS))):
        # The task stays posted until this part is finished, so it is read only now.
        _call(board[_TASK], board[_ARGUMENTS], first if from_front else stop - 1)
        _increment(board, _FINISHED)
    return True


@exact_kernel
def _wake(board: ndarray, slot: int) -> None:
    if _replace(board, slot, 1, 0):
        _release(board[slot + 1])


def _word(context: Any, builder: Any, signature: Any, arguments: Any) -> ir.Value:
    board = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(board.data, [arguments[1]])


@intrinsic
def _load(typing_context: Any, board: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> ir.Value:
        return builder.load_atomic(_word(context, builder, signature, arguments), "seq_cst", 8)

    return types.int64(board, types.intp), emit


@intrinsic
def _replace(typing_context: Any, board: Any, index: Any, old: Any, new: Any) -> Any:
    """Atomically set a word to `new` if it is `old`, and say whether it was."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> ir.Value:
        word = _word(context, builder, signature, arguments)
        return builder.extract_value(builder.cmpxchg(word, *arguments[2:], "seq_cst"), 1)

    return types.boolean(board, types.intp, types.int64, types.int64), emit


@intrinsic
def _increment(typing_context: Any, board: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> ir.Value:
        word = _word(context, builder, signature, arguments)
        return builder.atomic_rmw("add", word, ir.IntType(64)(1), "seq_cst")

    return types.int64(board, types.intp), emit


# Every task is called through a function of this form: (its packed arguments, the part).
_PART = types.none, (types.intp, types.intp)


@intrinsic
def _pack(typing_context: Any, task: Any, n_parts: Any, arguments: Any) -> Any:
    """Return the addresses of such a function for `task`, and of its arguments on this stack."""
    called = task.get_call_type(typing_context, (types.intp, types.intp, *arguments), {})

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        whole = cgutils.pack_struct(builder, [values[1], *cgutils.unpack_tuple(builder, values[2])])
        packed = cgutils.alloca_once_value(builder, whole)
        kind = context.call_conv.get_function_type(*_PART)
        function = ir.Function(builder.module, kind, builder.module.get_unique_name("part"))
        function.linkage = "internal"
        inside = ir.IRBuilder(function.append_basic_block())
        address, part = context.call_conv.get_arguments(function)
        unpacked = cgutils.unpack_tuple(inside, inside.load(inside.inttoptr(address, packed.type)))
        context.get_function(task, called)(inside, [part, *unpacked])
        context.call_conv.return_native_none(inside)
        addresses = [builder.ptrtoint(pointer, cgutils.intp_t) for pointer in (function, packed)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.intp, 2)(task, types.intp, arguments), emit


@intrinsic
def _call(typing_context: Any, function: Any, packed: Any, part: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = context.call_conv.get_function_type(*_PART).as_pointer()
        function = builder.inttoptr(arguments[0], kind)
        context.call_conv.call_function(builder, function, *_PART, arguments[1:])

    return types.void(types.intp, types.intp, types.intp), emit
