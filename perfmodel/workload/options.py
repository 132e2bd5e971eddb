"""What a user may say about how to read trace files."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from perfmodel.errors import InputError, unknown_name
from perfmodel.workload.trace import MAX_TOKENS

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9, "d": 1 / 86_400}
DATE_ORDERS = ("dmy", "mdy")
ROLES = ("arrival", "input", "output", "class", "tier", "hash_ids", "cached", "session")
NATIVE_NAMES = {"arrival_s": "arrival", "input_tokens": "input", "output_tokens": "output"}
NATIVE_NAMES |= {"cached_tokens": "cached", "session_id": "session"}


@dataclass(frozen=True)
class ReadOptions:
    hash_block: int | None = None
    columns: tuple[tuple[str, str], ...] = ()
    """Pairs of a role and a file's name for it. Several files may each have their own."""
    time_unit: str | None = None
    date_order: str | None = None
    shared: bool = False
    """Whether these are for several files, so that a column or a unit may be meant for another."""

    def __post_init__(self) -> None:
        if self.hash_block is not None and not 1 <= self.hash_block <= MAX_TOKENS:
            raise InputError(f"--hash-block must be from 1 to {MAX_TOKENS:,} tokens, not {self.hash_block}.")
        if self.time_unit not in (None, *PER_SECOND):
            raise unknown_name("--time-unit", str(self.time_unit), PER_SECOND)
        if self.date_order not in (None, *DATE_ORDERS):
            raise unknown_name("--date-order", str(self.date_order), DATE_ORDERS)

    @property
    def table_flags(self) -> list[str]:
        """The flags that are given, all of which only a table can use."""
        given = (self.hash_block, self.columns, self.time_unit, self.date_order)
        flags = ("--hash-block", "--column", "--time-unit", "--date-order")
        return [flag for flag, value in zip(flags, given, strict=True) if value]


def parse_columns(given: Mapping[str, str] | Iterable[str]) -> tuple[tuple[str, str], ...]:
    if isinstance(given, Mapping):
        given = [f"{name}={theirs}" for name, theirs in given.items()]
    pairs = []
    for text in [given] if isinstance(given, str) else given:
        name, _, theirs = map(str.strip, text.partition("="))
        if not theirs:
            raise InputError(f"--column {text!r} must be NAME=THEIRS, such as input=prompt_tokens.")
        name = name.lower().replace("-", "_")
        if (role := NATIVE_NAMES.get(name, name)) not in ROLES:
            raise unknown_name("--column name", name, ROLES)
        pairs.append((role, theirs))
    return tuple(dict.fromkeys(pairs))
