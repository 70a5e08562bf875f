"""Tells a loop that is left on purpose from one that an exception passes through.

A generator learns of both in the same way: it is closed. But a `break` ends a loop for the whole
job, and an error in one trainer must not. What differs is the instruction that let go of it. If
something else still holds the generator, as `tqdm(enumerate(steps))` does, it is not even closed,
and only the place where the script has got to shows that it has left.
"""

import dis
import inspect
import sys
import traceback
from types import FrameType

# By these, `break` and `return` drop the iterator of a `for`.
_DROPS = {dis.opmap[name] for name in ("POP_TOP", "POP_ITER") if name in dis.opmap}


def is_break() -> bool:
    """For a generator that is being closed."""
    frame: FrameType | None = sys._getframe(1).f_back
    while frame is not None:
        if frame.f_code.co_code[frame.f_lasti] in _DROPS:
            return True
        if not frame.f_code.co_flags & inspect.CO_GENERATOR:
            return False
        frame = frame.f_back  # This one wraps it, as tqdm does, and may be being closed itself.
    return False


class ForLoop:
    """The script's `for` statement that is asking a generator for an item."""

    def __init__(self) -> None:
        frame = sys._getframe(1)
        while frame.f_code.co_flags & inspect.CO_GENERATOR and frame.f_back:
            frame = frame.f_back
        self._frame = self._outermost = frame
        while self._outermost.f_back:
            self._outermost = self._outermost.f_back
        self._begin = frame.f_lasti

    def is_left(self) -> bool:
        """False if the script calls next() itself."""
        code = self._frame.f_code
        head = next(each for each in dis.get_instructions(code) if each.offset >= self._begin)
        if head.opname != "FOR_ITER":
            return False
        is_running = any(frame is self._frame for frame, _ in traceback.walk_stack(None))
        return not is_running or not self._begin <= self._frame.f_lasti < head.argval

    def has_script_returned(self) -> bool:
        """At exit: whether it has run to its end, and not into an exception or sys.exit()."""
        frame = self._outermost
        return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")
