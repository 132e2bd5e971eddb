"""How the command ends when it is cut short: by Ctrl-C, SIGTERM, a closed pipe or a full disk."""

import errno
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

CLOSED_PIPE, NO_ROOM = 141, 2
_SIGNALLED = 128
"""The status after a signal is this plus its number, as in a shell."""
GRACE_S = 0.8
"""The time that Python has to unwind and tidy up after Ctrl-C or SIGTERM."""
_FULL = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
_SHOW_CURSOR = b"\x1b[?25h\n"

interrupted = threading.Event()
_heard: list[int] = []


@contextmanager
def cleanly() -> Iterator[None]:
    """For the whole life of a process, from its main thread."""
    defaults = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    _watch_for([number for number, default in defaults.items() if signal.getsignal(number) is default])
    try:
        try:
            yield
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except BaseException as error:
        # A library may have turned the KeyboardInterrupt into any other error.
        if interrupted.is_set():
            _leave(_heard[0])
        if not isinstance(error, OSError) or error.errno not in (errno.EPIPE, *_FULL):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more as it exits.
        if error.errno == errno.EPIPE:
            sys.exit(CLOSED_PIPE)
        with suppress(OSError):
            os.write(2, f"Error: Cannot write the output: {error.strerror}.\n".encode())
        sys.exit(NO_ROOM)


def _watch_for(numbers: list[signal.Signals]) -> None:
    """Python runs a handler only between bytecodes, but writes to the wakeup socket at once."""
    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.detach())
    for number in numbers:
        signal.signal(number, _interrupt)
    threading.Thread(target=_end_if_stuck, args=(heard, numbers), daemon=True).start()


def _interrupt(number: int, _: object) -> None:
    if not interrupted.is_set():  # A second Ctrl-C must not break off the tidying.
        _heard.append(number)
        interrupted.set()
        # In a callback from LLVM, the exception would be printed and then dropped.
        sys.unraisablehook = lambda _: None
        raise KeyboardInterrupt


def _end_if_stuck(heard: socket.socket, numbers: list[signal.Signals]) -> None:
    """A solver or the compiler may not return for minutes. Writes are atomic, so leaving loses nothing."""
    while (number := heard.recv(1)[0]) not in numbers:
        pass
    time.sleep(GRACE_S)
    _leave(number)


def _leave(number: int) -> NoReturn:
    """Without Python's own shutdown, which a thread that returns from a solver meanwhile can crash."""
    try:
        if os.isatty(2):
            os.write(2, _SHOW_CURSOR)
    finally:
        os._exit(_SIGNALLED + number)
