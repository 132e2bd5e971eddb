"""Why a count fails, and why no count can succeed."""

from dataclasses import dataclass

import numpy as np

from perfmodel.bound import objective_weights
from perfmodel.planning.summaries import PERIODS, Found, judged_groups, worst_group
from perfmodel.spec import Deployment
from perfmodel.study.case import Case
from perfmodel.study.isolated import isolated_tpot_s, isolated_ttft_s
from perfmodel.study.metrics import ROUNDING_S
from perfmodel.study.pools import fitting
from perfmodel.workload import ideal_hit_tokens


@dataclass(frozen=True)
class Shortfall:
    """The class that does worst at a count that fails."""

    replicas: int
    group: str
    attainment: float
    cause: str
    """Of most of its misses."""
    period_s: tuple[float, float]
    """The shortest stretch of arrivals that holds `period_share` of them, which is half or more."""
    period_share: float


@dataclass(frozen=True)
class Unreachable:
    """A class with too many requests that miss even alone, with every prefix cached."""

    group: str
    best_attainment: float
    limit: str
    """`ttft`, `tpot` or `length`: what rules out the most."""
    limit_s: float | None
    isolated_s: float | None
    """The limit that the target's share of the class would meet alone."""


def shortfall(case: Case, replicas: int, summary: Found) -> Shortfall:
    name, attainment = worst_group(summary)
    group = summary["groups"][name]
    before = np.r_[0, np.cumsum(group["misses_by_period"])]
    stretches = [(low, high) for high in range(1, PERIODS + 1) for low in range(high)]
    low, high = min(
        ((low, high) for low, high in stretches if 2 * (before[high] - before[low]) >= before[-1]),
        key=lambda ends: (ends[1] - ends[0], before[ends[0]] - before[ends[1]]),
    )
    period_s = case.trace.duration_s / PERIODS
    cause = max(group["misses"], key=group["misses"].get)
    share = float((before[high] - before[low]) / before[-1])
    return Shortfall(replicas, name, attainment, cause, (low * period_s, high * period_s), share)


def unreachable(case: Case, deployment: Deployment) -> list[Unreachable]:
    """The worst first. `deployment` has the limits of the pool that prefills. KV is sent in no time."""
    trace, scenario, table = case.trace, case.scenario, case.server.table
    decoder = case.decode.server.deployment if case.decode else deployment
    fits = fitting(trace, decoder)
    fits &= trace.input_tokens < deployment.longest_request
    inputs, outputs = (np.where(fits, tokens, 1) for tokens in (trace.input_tokens, trace.output_tokens))
    hits = ideal_hit_tokens(trace, deployment.block_size) * deployment.prefix_caching * fits
    alone_s = {
        "ttft": isolated_ttft_s(table, deployment.chunk, inputs, hits),
        "tpot": np.where(outputs > 1, isolated_tpot_s(case.servers[-1].table, decoder, inputs, outputs), 0.0),
    }
    limits_s = {"ttft": case.ttft_limit_s, "tpot": case.tpot_limit_s}
    misses = {side: fits & (alone_s[side] > limits_s[side] + ROUNDING_S) for side in alone_s} | {
        "length": ~fits
    }
    weights, found = objective_weights(trace, scenario.objective), []
    hopeless = np.any(list(misses.values()), axis=0)
    for name, members in judged_groups(case).items():
        own = weights[members]
        best = float(own[~hopeless[members]].sum() / own.sum())
        if best >= scenario.target:
            continue
        missed = {side: flags[members] for side, flags in misses.items()}
        side = max(missed, key=lambda each: own[missed[each]].sum())
        if side == "length":
            found.append(Unreachable(name, best, side, None, None))
        else:
            # Requests that are lost anyway leave less of the class that this limit may give up.
            lost = np.any([flags for other, flags in missed.items() if other != side], axis=0)
            times_s = np.where(lost, np.inf, alone_s[side][members])
            needed_s = np.quantile(times_s, scenario.target, weights=own, method="inverted_cdf")
            needed_s = min(needed_s, alone_s[side][members[fits[members]]].max())
            limit_s = limits_s[side][members[missed[side]]].min()
            found.append(Unreachable(name, best, side, float(limit_s), float(needed_s)))
    return sorted(found, key=lambda each: each.best_attainment)
