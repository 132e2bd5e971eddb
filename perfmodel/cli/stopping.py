"""How the command ends when it is cut short: by Ctrl-C, a closed pipe or a full disk."""

import errno
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

INTERRUPTED, CLOSED_PIPE, NO_ROOM = 130, 141, 2
GRACE_S = 0.8
"""The time that Python has to unwind and tidy up after Ctrl-C."""
_FULL = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
_SHOW_CURSOR = b"\x1b[?25h\n"

interrupted = threading.Event()


@contextmanager
def cleanly() -> Iterator[None]:
    """For the whole life of a process, from its main thread."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        _watch_for_ctrl_c()
    try:
        try:
            yield
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except BaseException as error:
        # A library may have turned the KeyboardInterrupt into any other error.
        if interrupted.is_set():
            sys.exit(INTERRUPTED)
        if not isinstance(error, OSError) or error.errno not in (errno.EPIPE, *_FULL):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more as it exits.
        if error.errno == errno.EPIPE:
            sys.exit(CLOSED_PIPE)
        with suppress(OSError):
            os.write(2, f"Error: Cannot write the output: {error.strerror}.\n".encode())
        sys.exit(NO_ROOM)


def _watch_for_ctrl_c() -> None:
    """Python runs a handler only between bytecodes, but writes to the wakeup socket at once."""
    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.detach())
    signal.signal(signal.SIGINT, _interrupt)
    threading.Thread(target=_end_if_stuck, args=(heard,), daemon=True).start()


def _interrupt(*_: object) -> None:
    if not interrupted.is_set():  # A second Ctrl-C must not break off the tidying.
        interrupted.set()
        # In a callback from LLVM, the exception would be printed and then dropped.
        sys.unraisablehook = lambda _: None
        raise KeyboardInterrupt


def _end_if_stuck(heard: socket.socket) -> None:
    """A solver or the compiler may not return for minutes. Writes are atomic, so leaving loses nothing."""
    while heard.recv(1)[0] != signal.SIGINT:
        pass
    time.sleep(GRACE_S)
    try:
        if processes := sys.modules.get("multiprocessing"):
            for worker in processes.active_children():
                worker.terminate()
            # Releases the workers' semaphores, which would otherwise be reported as leaked.
            sys.modules["multiprocessing.util"]._run_finalizers(0)
        if os.isatty(2):
            os.write(2, _SHOW_CURSOR)
    finally:
        os._exit(INTERRUPTED)
