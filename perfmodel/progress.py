"""Long work reports its progress here. Nothing is shown unless a front end listens."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Update = Callable[[int, int], None]
"""Takes the units done and their total."""
Listener = Callable[[str], AbstractContextManager[Update]]

_listener: ContextVar[Listener | None] = ContextVar("progress", default=None)


def task(description: str) -> AbstractContextManager[Update]:
    listener = _listener.get()
    return listener(description) if listener else nullcontext(lambda done, total: None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
