"""Telling whether a file is being closed by a `with` block that has failed.

`fsspec.open`, pandas, pyarrow and Python's own wrappers call a plain `close` even then, and that
would store half a file. That an error is being handled is no proof, since an `except` or `finally`
may close a file on purpose. So the evidence is taken from the call stack.
"""

import contextlib
import dis
import functools
import inspect
import sys
from types import CodeType, FrameType

# Looked up now, so that a Python without it fails to import this rather than store half a file.
_CALLS_EXIT = dis.opmap["WITH_EXCEPT_START"]
_EXITS = ("__exit__", "__aexit__")


def failure_of_innermost_block() -> BaseException | None:
    """The error of the `with` block that is being left right now, or None if it has not failed.

    Only the innermost block counts. The search also stops at an event loop, since the code that
    runs a task has nothing to do with the task's files.
    """
    handled, frame = sys.exception(), inspect.currentframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("asyncio."):
        # A text wrapper's `__exit__` is C code and has no frame, so its caller has to show it.
        if handled is not None and frame.f_lasti in _exit_offsets(frame.f_code):
            return handled
        if frame.f_code.co_name in _EXITS:
            return _error_given_to_exit(frame)
        frame = frame.f_back
    return None


@functools.lru_cache(maxsize=1024)
def _exit_offsets(code: CodeType) -> frozenset[int]:
    """The bytecode offsets at which this code is leaving a failed block.

    They reach from the call of `__exit__`, through the awaiting of an `__aexit__`, up to the jump
    that depends on whether it swallowed the error.
    """
    offsets: set[int] = set()
    start = None
    for instruction in dis.get_instructions(code):
        if instruction.opcode == _CALLS_EXIT:
            start = instruction.offset
        elif start is not None and instruction.opname.startswith("POP_JUMP"):
            offsets.update(range(start, instruction.offset))
            start = None
    return frozenset(offsets)


def _error_given_to_exit(frame: FrameType) -> BaseException | None:
    """The error that was passed to this frame, which is of an `__exit__` or an `__aexit__`.

    An `ExitStack` can fail after its block has ended well, as when a task group in it does. No
    error is being handled then: the stack holds it, and passes it on to the exits that remain.
    """
    arguments = inspect.getargvalues(frame)
    names = [*arguments.args, arguments.varargs or ""]
    if frame.f_globals is vars(contextlib):
        names.append("exc")  # Where newer versions of `ExitStack` hold it.
    for value in map(arguments.locals.get, names):
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, BaseException):
                return item
    return None
