"""Threads for calls that have no session's pool. They last one loop, so a fork or an exit never meets one."""

import os
import sys
from ctypes import Structure, c_int64, c_void_p
from functools import cache

from ..jit import (
    ADDRESS,
    INT32,
    INT64,
    Pointer,
    Program,
    Record,
    Value,
    Variable,
    call,
    define,
    libc,
    load,
    loop,
    loop_while,
    minimum,
    stack,
)
from ..jit.targets import host_targets
from ..runtime.code_cache import object_code
from ..support.forking import no_fork

MOST_THREADS = 16
THREAD_WORK = 1 << 21  # elements that repay starting a thread and waking its core, which can take 0.2 ms
_SYMBOL = "onnxnorm_spread"


class _Loop(Structure):
    _fields_ = (("task", c_void_p), ("data", c_void_p), ("count", c_int64), ("next", c_int64 * 1))


def pool_for(elements: int) -> tuple[int, int]:
    """A `jit.Pool` for work that takes as long as a norm of so many elements."""
    threads = min(elements // THREAD_WORK, _allowed()) if elements >= 2 * THREAD_WORK else 1
    return (_spread(), threads) if threads > 1 else (0, 0)


def _allowed() -> int:
    """Workers of Ray, joblib and the like are told their share of the cores by OMP_NUM_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return min(int(asked) if asked.isdecimal() else cores, MOST_THREADS)


@cache
def _spread() -> int:
    with no_fork:
        return load(object_code(_SYMBOL, _program), _SYMBOL)


def _start(handle: Pointer, function: Value, argument: Value) -> Value:
    """Whether the thread runs."""
    if sys.platform == "win32":
        handle[0] = libc("CreateThread", ADDRESS, 0, 0, function, argument, 0, 0)
        return Pointer(handle[0]).present
    return libc("pthread_create", INT32, handle, 0, function, argument) == 0


def _join(handle: Value) -> None:
    if sys.platform == "win32":
        libc("WaitForSingleObject", INT32, handle, -1)
        libc("CloseHandle", INT32, handle)
    else:
        libc("pthread_join", INT32, handle, 0)


def _program() -> Program:
    def work(address: Value) -> Pointer:
        shared, index = Record(_Loop, address), Variable(0)

        def claim() -> Value:
            index.value = shared.next.fetch_add(1)
            return index.value < shared.count

        with loop_while(claim):
            call(shared.task, None, shared.data, index.value)
        return Pointer(None)

    def spread(threads: Value, task: Value, count: Value, _: Value, data: Value) -> Pointer:
        shared, handles, started = Record(_Loop), stack(ADDRESS, MOST_THREADS), Variable(0)
        shared.task, shared.data, shared.count, shared.next[0] = task, data, count, 0
        worker = define(work, ADDRESS, ADDRESS)
        for _ in loop(minimum(threads, count) - 1):  # one that cannot start leaves its share to the others
            started.value += _start(handles + started.value, worker, shared.address).to(INT64)
        call(worker, ADDRESS, shared.address)
        for index in loop(started.value):
            _join(handles[index])
        return Pointer(None)

    with Program(host_targets()[-1]) as program:
        define(spread, ADDRESS, INT64, ADDRESS, INT64, INT64, ADDRESS, exported_as=_SYMBOL)
    return program
