"""Which resource holds the bound down, and when."""

from dataclasses import dataclass, replace

import numpy as np

from perfmodel.bound.certificate import Certificate
from perfmodel.bound.steps import StepFloor, step_floor
from perfmodel.bound.usage import Flags
from perfmodel.workload.trace import Floats

# An interval is left out of a resource's periods if its price, or the resource's part in it, is slight.
_SLIGHT_PRICE = 0.02
_SLIGHT_PART = 0.1


@dataclass(frozen=True)
class Binding:
    resource: str
    """`replica time`, `token budget`, `batch limit` or `HBM capacity`."""
    share: float
    """Of the priced capacity. The shares add up to 1."""
    periods_s: tuple[tuple[float, float], ...]
    """When it binds, from the first arrival."""


def what_binds(
    floor: StepFloor, max_batch: int, certificate: Certificate, usage: Floats
) -> tuple[Binding, ...]:
    """Every resource, the largest share first, given what the best schedule uses in each interval."""
    lengths_s = np.diff(certificate.edges_s)
    worth = certificate.time_price * lengths_s / certificate.per_replica
    priced = certificate.time_price >= _SLIGHT_PRICE * (worth @ certificate.time_price)
    bindings = [
        Binding(resource, float(worth @ part), _periods(certificate.edges_s, priced & (part >= _SLIGHT_PART)))
        for resource, part in _parts(floor, max_batch, usage).items()
    ]
    return tuple(sorted(bindings, key=lambda binding: -binding.share))


def _parts(floor: StepFloor, max_batch: int, usage: Floats) -> dict[str, Floats]:
    """Per interval, each limit's part of the busy time: twice what doubling it would save."""
    limits = floor.limits
    doubled = {
        "token budget": replace(limits, chunk=2 * limits.chunk, seats=min(max_batch, 2 * limits.chunk)),
        "batch limit": replace(limits, seats=min(2 * max_batch, limits.chunk)),
        "HBM capacity": replace(limits, kv_tokens=2 * limits.kv_tokens),
    }
    work_s = floor.work_s(usage)
    eased_s = [
        step_floor(floor.table, eased, floor.area_per_token).work_s(usage) for eased in doubled.values()
    ]
    parts = 2 * np.maximum(work_s - eased_s, 0.0) / np.where(work_s > 0, work_s, 1.0)
    parts /= np.maximum(parts.sum(axis=0), 1.0)
    return {"replica time": np.maximum(1 - parts.sum(axis=0), 0.0), **dict(zip(doubled, parts, strict=True))}


def _periods(edges_s: Floats, binds: Flags) -> tuple[tuple[float, float], ...]:
    turns_s = edges_s[np.flatnonzero(np.diff(binds, prepend=False, append=False))].tolist()
    return tuple(zip(turns_s[::2], turns_s[1::2], strict=True))
