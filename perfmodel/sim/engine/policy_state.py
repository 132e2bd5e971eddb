"""What a policy remembers, and how it is set.

The engine holds all of it as plain bytes, so its types, and with them its compiled code, are the same for
every policy. Parts that name the same `State` share it.
"""

import zlib
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from perfmodel.portable.tables import dtype_of
from perfmodel.sim.compiled import RecordClass, jit, record_at
from perfmodel.sim.engine.records import StateSlot
from perfmodel.sim.engine.state import SimState
from perfmodel.workload import Trace

S = TypeVar("S", bound="State")

SCOPES = ("cluster", "replica", "request", "class", "tier")


class State(metaclass=RecordClass):
    """A subclass's annotations are the fields of a row. Each starts a run at its default, or else at zero.

    There are `rows` rows for each member of the scope that `per` names. A tier is a priority tier.
    """

    _extent = "cluster", 1

    def __init_subclass__(cls, per: str = "cluster", rows: int = 1) -> None:
        if per not in SCOPES:
            raise ValueError(f"per must be one of {', '.join(SCOPES)}, not {per!r}")
        cls._extent, cls.dtype = (per, rows), dtype_of(cls, int_storage="i8")
        cls.class_key = zlib.crc32(repr((cls.__module__, cls.__qualname__, cls.dtype, per, rows)).encode())


class Settings(State):
    """State whose fields `Policy.with_settings` can set, by name."""


@jit
def state_of(sim: SimState, kind: type[S], row: int = 0) -> S:
    for at in range(len(sim.state_slots)):
        slot = sim.state_slots[at]
        if slot.key == kind.class_key and 0 <= row < slot.rows:
            return record_at(sim.policy_state, slot.offset + row * slot.row_bytes, kind)
    raise ValueError("it asked for a state that no part lists, or for a row that the state does not have")


def first_row(kind: type[State], settings: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that a run starts with, each converted to its declared type."""
    given = settings if issubclass(kind, Settings) else {}
    values = tuple(given.get(name, getattr(kind, name, 0)) for name in kind.dtype.names or ())
    return dict(zip(kind.dtype.names or (), np.array(values, kind.dtype).item(), strict=True))


def allocate(
    kinds: Iterable[type[State]], settings: Mapping[str, Any], trace: Trace, replicas: int
) -> tuple[Any, Any]:
    """A run's `state_slots` and `policy_state`."""
    counts = (1, replicas, len(trace), len(trace.class_names), int(trace.tier.max()) + 1)
    slots, memory = [], bytearray()
    for kind in kinds:
        rows = counts[SCOPES.index(kind._extent[0])] * kind._extent[1]
        slots.append((kind.class_key, len(memory), rows, kind.dtype.itemsize))
        memory += np.array(tuple(first_row(kind, settings).values()), kind.dtype).tobytes() * rows
        memory += bytes(-len(memory) % 8)  # The next state's fields must be aligned.
    return np.array(slots, dtype_of(StateSlot)), np.frombuffer(memory, np.uint8)
