"""How perfmodel tells a user that something is wrong."""

import difflib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class InputError(ValueError):
    """A file, name or option that perfmodel cannot use. The message gives the cause and a remedy."""


class CannotRun(InputError):
    """Each option is valid, but the model does not fit or split on those GPUs."""


class PerfmodelWarning(UserWarning):
    """The answer stands, but rests on something that the user should know."""


_collected: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


def warn(message: str) -> None:
    if (collected := _collected.get()) is None:
        warnings.warn(message, PerfmodelWarning, stacklevel=2)
    elif message not in collected:
        collected.append(message)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """What this thread warns of in the block, which is then not shown."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


@contextmanager
def concerning(subject: str) -> Iterator[None]:
    """Put `subject` before each error and warning of the block."""
    try:
        with collected_warnings() as messages:
            yield
    except InputError as error:
        raise type(error)(f"{subject}: {error}") from None
    for message in messages:
        warn(f"{subject}: {message}")


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one offered."""
    names = list(choices)
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    shown = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {shown}.")
