"""Which resource holds the bound down, and when."""

from dataclasses import dataclass, replace

import numpy as np

from perfmodel.bound.certificate import Certificate
from perfmodel.bound.pools import of_part
from perfmodel.bound.reuse import DRAM, HBM, HOST_LINK, NVME, NVME_LINK
from perfmodel.bound.split import Split
from perfmodel.bound.steps import USES, StepFloor, step_floor
from perfmodel.bound.usage import Flags
from perfmodel.spec import Deployment
from perfmodel.workload.trace import Floats

# An interval is left out of a resource's periods if its price, or the resource's part in it, is slight.
_SLIGHT_PRICE = 0.02
_SLIGHT_PART = 0.1
_SLIGHT_SHARE = 0.001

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
    `host link`, `NVMe link` or, between pools, `KV link`."""
    share: float
    """Of the priced capacity. The shares add up to 1."""
    periods_s: tuple[tuple[float, float], ...]
    """When it binds, from the first arrival."""
    unit: str
    worth: float
    """The share of the objective by which one more unit raises the bound, to first order."""
    pool: str | None = None
    """In a split cluster, whose resource it is: `prefill`, `decode` or `link`."""

    @property
    def name(self) -> str:
        return f"{self.pool} {self.resource}" if self.pool in ("prefill", "decode") else self.resource


def what_binds(
    floor: StepFloor, deployment: Deployment, replicas: int, certificate: Certificate, usage: Floats
) -> tuple[Binding, ...]:
    """Every resource, the largest share first, given what the best schedule uses in each interval."""
    lengths_s, tokens_per_gb = np.diff(certificate.edges_s), _GB / deployment.kv_bytes_per_token
    sizes = {
        "replica time": replicas,
        "token budget": floor.limits.chunk,
        "batch limit": floor.limits.seats,
        "HBM capacity": deployment.dp * floor.limits.kv_tokens / tokens_per_gb,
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


def what_binds_split(
    split: Split, replicas: tuple[int, int], certificate: Certificate, usage: Floats
) -> tuple[Binding, ...]:
    """The same for the link and for each pool that has a price."""
    link, lengths_s = split.link(*replicas), np.diff(certificate.edges_s)
    *time_prices, byte_price = split.floor(link, *replicas).pool_prices(certificate.prices)
    total = replicas[0] * certificate.per_replica
    per_byte_per_s, bytes_per_s = float(byte_price @ lengths_s), float(min(split.ports(link) * replicas))
    share = per_byte_per_s * bytes_per_s / total
    periods_s = _periods(certificate.edges_s, _dear(byte_price, lengths_s))
    found = [Binding("KV link", share, periods_s, "1 GB/s between the pools", _GB * per_byte_per_s, "link")]
    for i, (pool, work) in enumerate({"prefill": split.prefill, "decode": split.decode}.items()):
        store_prices = certificate.store_prices * (pool == "prefill")
        own = replace(certificate, time_price=time_prices[i], store_prices=store_prices)
        if part := replicas[i] * own.per_replica / total:
            bindings = what_binds(
                work.floor, split.deployments[i], replicas[i], own, of_part(pool, usage[:USES])
            )
            found += [replace(each, share=part * each.share, pool=pool) for each in bindings]
    # A part's periods are dear beside its own mean, which says nothing if that is the solver's noise.
    found = [each if each.share >= _SLIGHT_SHARE else replace(each, periods_s=()) for each in found]
    return tuple(sorted(found, key=lambda binding: -binding.share))


def _dear(price: Floats, lengths_s: Floats) -> Flags:
    """Where a price is not slight beside its mean, in which each interval counts for what it costs."""
    cost = price * lengths_s
    return price * cost.sum() > _SLIGHT_PRICE * (cost @ price)


def _parts(floor: StepFloor, max_batch: int, usage: Floats) -> dict[str, Floats]:
    """Per interval, each limit's part of the busy time: twice what doubling it would save."""
    limits, width = floor.limits, floor.limits.decode_tokens
    doubled = {
        "token budget": replace(
            limits, chunk=2 * limits.chunk, seats=min(max_batch, 2 * limits.chunk // width)
        ),
        "batch limit": replace(limits, seats=min(2 * max_batch, limits.chunk // width)),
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
