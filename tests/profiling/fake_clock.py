"""A clock for the endpoint harness that moves only when every one of its threads is waiting.

The harness keeps its threads, its sockets and its HTTP client. The scripted server writes at once, and
puts before each write the time at which it is due. The socket here holds it back until then.
"""

import math
import socket
import struct
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from perfmodel_profiling.endpoint import client, replay, session, sweep

FRAME = struct.Struct("dI")
"""When a write is due, in seconds after the connection was made, and its length."""


class Clock:
    def __init__(self):
        self.now_s, self.threads = 1000.0, 1
        self.changed, self._waits = threading.Condition(), {}

    def perf_counter(self):
        return self.now_s

    def sleep(self, seconds):
        self.wait(lambda: False, seconds)

    def wait(self, is_met, timeout_s=math.inf):
        with self.changed:
            self._waits[threading.get_ident()] = is_met, self.now_s + timeout_s
            while not self._is_over(*self._waits[threading.get_ident()]):
                waits = self._waits.values()
                if len(waits) < self.threads or any(self._is_over(*each) for each in waits):
                    self.changed.wait()
                    continue
                self.now_s = min(end_s for _, end_s in waits)
                self.changed.notify_all()
            del self._waits[threading.get_ident()]
            assert self.now_s < math.inf, "Every thread waits for another."

    def _is_over(self, is_met, end_s):
        return is_met() or end_s <= self.now_s


@contextmanager
def fake_clock():
    """The harness runs on the clock that this yields."""
    clock = Clock()

    class Event(threading.Event):
        def set(self):
            with clock.changed:
                super().set()
                clock.changed.notify_all()

        def wait(self, timeout=math.inf):
            clock.wait(self.is_set, timeout)

    class Thread(threading.Thread):
        def start(self):
            self.ended = Event()
            with clock.changed:
                clock.threads += 1
            super().start()

        def run(self):
            try:
                super().run()
            finally:
                with clock.changed:
                    clock.threads -= 1
                    self.ended.set()

        def join(self):
            self.ended.wait()

        def is_alive(self):
            return not self.ended.is_set()

    class Stream(Thread, client.Stream):
        pass

    class Socket(socket.socket):
        def __init__(self, address, timeout_s, source=None):
            super().__init__()
            self.connect(address)
            self.connected_s, self.timeout_s, self.unread = clock.now_s, timeout_s, 0

        def settimeout(self, timeout_s):
            self.timeout_s = timeout_s

        def recv_into(self, buffer):
            if not self.unread:
                if not (frame := self.recv(FRAME.size, socket.MSG_WAITALL)):
                    return 0
                due_s, self.unread = FRAME.unpack(frame)
                left_s = self.connected_s + due_s - clock.now_s
                clock.sleep(min(left_s, self.timeout_s))
                if left_s > self.timeout_s:
                    raise TimeoutError
            size = super().recv_into(buffer, min(self.unread, len(buffer)), socket.MSG_WAITALL)
            self.unread -= size
            return size

    with pytest.MonkeyPatch.context() as patch:
        for module in (client, replay, session, sweep):
            patch.setattr(module, "time", clock)
        for module in (client, replay):
            patch.setattr(
                module, "threading", SimpleNamespace(Event=Event, Thread=Thread, Lock=threading.Lock)
            )
        patch.setattr(sweep, "Stream", Stream)
        patch.setattr(socket, "create_connection", Socket)
        yield clock
