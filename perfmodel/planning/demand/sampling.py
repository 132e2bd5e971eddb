"""Estimates a way to run over many hours from simulations of a few: one for each group of like hours."""

from dataclasses import dataclass

import numpy as np

from perfmodel.planning.choices import HOURS_A_MONTH
from perfmodel.planning.demand.fleets import Fleet
from perfmodel.planning.demand.results import Hour, Way
from perfmodel.planning.demand.stretches import TAIL_S, WARM_UP_S, Stretch
from perfmodel.planning.demand.windows import HOUR_S, sums
from perfmodel.planning.summaries import Found, attainment
from perfmodel.planning.sweep import Search, one, together
from perfmodel.study.case import Case
from perfmodel.workload.trace import Floats, Ints


def strata(strain: Floats, requests: Floats, most: int) -> dict[int, Ints]:
    """Groups of hours, each under the one that stands for it.

    The most strained hour stands alone. Groups are narrow where the strain is high, since misses bunch there,
    and where it changes fast.
    """
    order = np.argsort(-strain, kind="stable")
    if len(order) <= most:
        return {int(hour): np.array([hour]) for hour in order}
    ranks, own = np.arange(1, len(order)), strain[order[1:]]
    spread = np.sqrt(own[0]) - np.sqrt(own)
    position = np.log(ranks + 1) + ranks / len(order) + 3 * spread / (spread[-1] or 1)
    position -= position[0]
    cuts = np.searchsorted(position, np.arange(1, most - 1) * position[-1] / (most - 1))
    found = {int(order[0]): order[:1]}
    for hours in filter(len, np.split(order[1:], cuts)):
        weights = requests[hours] + 1e-9
        # An hour without requests would say nothing of those that have some.
        apart = (
            np.abs(strain[hours] - np.average(strain[hours], weights=weights)) + (requests[hours] < 1) * 1e9
        )
        found[int(hours[apart.argmin()])] = hours
    return found


@dataclass(frozen=True)
class Estimate:
    way: Way
    requests: int
    """Those that were simulated."""


@dataclass(frozen=True, eq=False)
class Sampler:
    case: Case
    """Its trace gives the requests' shape."""
    policy: str
    prices: dict[str, float]
    cell_replicas: float
    """A larger fleet is simulated on a cell of about this many."""
    is_own_demand: bool

    @property
    def gpus(self) -> Ints:
        """Of one replica of each pool."""
        return np.array([server.deployment.gpus for server in self.case.servers])

    def monthly(self, replicas: Floats) -> float | None:
        """The bill for this mean count in each pool."""
        if not self.prices:
            return None
        prices = [self.prices[server.deployment.hardware.name] for server in self.case.servers]
        return float(replicas * self.gpus @ prices) * HOURS_A_MONTH

    def simulate(self, fleet: Fleet, cuts_s: Floats, seed: int) -> Search[Found]:
        """One run from the first cut to the last. Each span gets `paid`: simulated over expected replicas."""
        start_s = cuts_s[0] - max(WARM_UP_S, 2 * fleet.startup_s + 2 * TAIL_S)
        stretch = fleet.windows.between(start_s, cuts_s[-1] + TAIL_S)
        stretch = stretch.on(np.union1d(stretch.edges_s, np.append(cuts_s, start_s + TAIL_S)))
        # A sliver of a window could not hold the surge that the first one may get.
        stretch = stretch.on(np.append(start_s, stretch.edges_s[stretch.edges_s >= start_s + TAIL_S]))
        cell, own_s = fleet.cell(stretch, self.cell_replicas), cuts_s - start_s
        found = yield from one(
            Stretch(
                self.case.resized(*cell.size),
                self.policy,
                stretch.edges_s - start_s,
                cell.rate,
                tuple(own_s.tolist()),
                int(
                    np.random.SeedSequence([self.case.scenario.seed, seed, int(cuts_s[0])]).generate_state(1)[
                        0
                    ]
                ),
                cell.scalings,
                float(start_s) if self.is_own_demand else None,
            )
        )
        expected = _by_pool(cell.expected_edges_s, cell.expected, own_s)
        spans = zip(found["spans"], expected, strict=True)
        return found | {"spans": [span | {"paid": span["replica_s"] / own} for span, own in spans]}

    def estimate(self, fleet: Fleet, hours_s: Floats, most: int, seed: int) -> Search[Estimate]:
        """Over the hours between these edges, of which it simulates at most `most`."""
        requests = sums(fleet.windows.edges_s, fleet.windows.rate, hours_s)
        groups = strata(fleet.strain(hours_s), requests, most)
        runs = yield from together(self.simulate(fleet, hours_s[at : at + 2], seed) for at in groups)
        way = self.way(fleet, hours_s, groups, [run["spans"][0] for run in runs])
        return Estimate(way, sum(run["requests"] for run in runs))

    def way(self, fleet: Fleet, hours_s: Floats, groups: dict[int, Ints], spans: list[Found]) -> Way:
        """A group's hours miss the same shares as its span, and pay as much over what is expected."""
        lengths_s, requests = np.diff(hours_s), sums(fleet.windows.edges_s, fleet.windows.rate, hours_s)
        edges_s, expected = fleet.expected
        replica_s, attained = _by_pool(edges_s, expected, hours_s), np.ones(len(requests))
        met = total = np.zeros(len(spans[0]["total"]))
        for hours, span in zip(groups.values(), spans, strict=True):
            replica_s[hours] *= span["paid"]
            attained[hours] = attainment(span["met"], span["total"])
            weight = requests[hours].sum() / max(span["requests"], 1)
            met, total = met + weight * np.array(span["met"]), total + weight * np.array(span["total"])
        gpus, worst = replica_s @ self.gpus / lengths_s, min(groups, key=lambda at: attained[at])
        columns = (
            hours_s[:-1],
            requests / lengths_s,
            gpus,
            1 - attained,
            np.isin(range(len(gpus)), list(groups)),
        )
        return Way(
            gpu_hours=float(gpus @ lengths_s) / HOUR_S,
            cost_per_month=self.monthly(replica_s.sum(0) / lengths_s.sum()),
            peak_gpus=int((fleet.most @ self.gpus).max()),
            attainment=attainment(met, total),
            meets_target=attainment(met, total) >= self.case.scenario.target,
            worst_hour_attainment=float(attained[worst]),
            worst_hour_start_s=float(hours_s[worst]),
            hours=list(map(Hour, *(each.tolist() for each in columns))),
        )


def _by_pool(edges_s: Floats, replicas: Floats | Ints, cuts_s: Floats) -> Floats:
    return np.column_stack([sums(edges_s, own, cuts_s) for own in replicas.T])
