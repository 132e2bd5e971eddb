"""Which resource holds the bound down, and when."""

from dataclasses import dataclass, replace

import numpy as np

from perfmodel.bound.certificate import Certificate
from perfmodel.bound.reuse import DRAM, HBM, HOST_LINK, NVME, NVME_LINK
from perfmodel.bound.steps import StepFloor, step_floor
from perfmodel.bound.usage import Flags
from perfmodel.spec import Deployment
from perfmodel.workload.trace import Floats

# An interval is left out of a resource's periods if its price, or the resource's part in it, is slight.
_SLIGHT_PRICE = 0.02
_SLIGHT_PART = 0.1

_GB = 1e9
_UNITS = {
    "replica time": "one more replica",
    "token budget": "one more token a step",
    "batch limit": "one more seat",
    "HBM capacity": "1 GB of HBM a replica",
    "DRAM capacity": "1 GB of DRAM a replica",
    "NVMe capacity": "1 GB of NVMe a replica",
    "host link": "1 GB/s of host link a replica",
    "NVMe link": "1 GB/s of NVMe link a replica",
}
_STORES = {
    "HBM capacity": HBM,
    "DRAM capacity": DRAM,
    "NVMe capacity": NVME,
    "host link": HOST_LINK,
    "NVMe link": NVME_LINK,
}


@dataclass(frozen=True)
class Binding:
    resource: str
    """`replica time`, `token budget`, `batch limit`, `HBM capacity`, `DRAM capacity`, `NVMe capacity`,
    `host link` or `NVMe link`."""
    share: float
    """Of the priced capacity. The shares add up to 1."""
    periods_s: tuple[tuple[float, float], ...]
    """When it binds, from the first arrival."""
    unit: str
    worth: float
    """The share of the objective by which one more unit raises the bound, to first order."""


def what_binds(
    floor: StepFloor, deployment: Deployment, replicas: int, certificate: Certificate, usage: Floats
) -> tuple[Binding, ...]:
    """Every resource, the largest share first, given what the best schedule uses in each interval."""
    lengths_s, tokens_per_gb = np.diff(certificate.edges_s), _GB / deployment.kv_bytes_per_token
    sizes = {
        "replica time": replicas,
        "token budget": floor.limits.chunk,
        "batch limit": floor.limits.seats,
        "HBM capacity": floor.limits.kv_tokens / tokens_per_gb,
    }
    parts, time_price = _parts(floor, deployment.max_batch, usage), certificate.time_price
    bindings = []
    for resource, unit in _UNITS.items():
        priced, per_unit, binds = 0.0, 0.0, np.zeros(len(lengths_s), bool)
        if resource in parts:
            priced = float(time_price * parts[resource] @ lengths_s)
            per_unit = priced / sizes[resource]
            binds |= _dear(time_price, lengths_s) & (parts[resource] >= _SLIGHT_PART)
        if resource in _STORES:
            price = certificate.store_prices[_STORES[resource]]
            priced += float(certificate.store_capacity[_STORES[resource]] * price @ lengths_s)
            per_unit += float(tokens_per_gb * price @ lengths_s)
            binds |= _dear(price, lengths_s)
        # A replica brings its own share of every other resource.
        worth = certificate.per_replica if resource == "replica time" else replicas * per_unit
        periods_s = _periods(certificate.edges_s, binds)
        bindings.append(Binding(resource, priced / certificate.per_replica, periods_s, unit, worth))
    return tuple(sorted(bindings, key=lambda binding: -binding.share))


def _dear(price: Floats, lengths_s: Floats) -> Flags:
    """Where a price is not slight beside its mean, in which each interval counts for what it costs."""
    cost = price * lengths_s
    return price * cost.sum() > _SLIGHT_PRICE * (cost @ price)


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
