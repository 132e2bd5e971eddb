"""The peak fleet and the bill, month by month, as the same demand grows."""

from dataclasses import replace

import numpy as np

from perfmodel.errors import InputError
from perfmodel.limits import MAX_DEMAND_RATE
from perfmodel.planning.choices import HOURS_A_MONTH
from perfmodel.planning.demand.results import Month, Way
from perfmodel.planning.demand.sampling import Sampler
from perfmodel.planning.demand.ways import Sizer, mean_replicas, pool_counts
from perfmodel.planning.demand.windows import HOUR_S
from perfmodel.workload.trace import Floats

_USUAL_MONTHS = 12


def month_factors(growth: float | None, months: int | None, peak: float) -> list[float]:
    """Each month's demand over the given one, from month 0. Empty if neither option was given."""
    if growth is None and months is None:
        return []
    factors = [1.0]
    for month in range(1, (months or _USUAL_MONTHS) + 1):
        factors.append(factors[-1] * (1 + (growth or 0)))
        if peak * factors[-1] > MAX_DEMAND_RATE:
            raise InputError(
                f"--growth is for one month, and would take the peak past {MAX_DEMAND_RATE:,} requests a "
                f"second in month {month}."
            )
    return factors


def _counted(sizer: Sizer, headroom: float) -> dict[str, Floats]:
    """Each way's mean replicas, but for draining. The autoscaler is taken to grow as the schedule does."""
    scheduled = mean_replicas(*sizer.scheduled(headroom).expected)
    fixed = sizer.replicas(np.array([sizer.windows.peak]), headroom)[0].astype(float)
    found = {"static": fixed, "scheduled": scheduled, "autoscaled": scheduled}
    return found | ({"daily": mean_replicas(*sizer.every_day(headroom))} if sizer.windows.days else {})


def months(
    sampler: Sampler, sizer: Sizer, headroom: float, ways: dict[str, Way], factors: list[float]
) -> list[Month]:
    """What was simulated beyond the counts, such as draining, keeps its share of the bill."""
    hours, now = sizer.windows.duration_s / HOUR_S, _counted(sizer, headroom)
    over = {name: way.gpu_hours / hours / (now[name] @ sampler.gpus) for name, way in ways.items()}
    dearer = {
        name: (way.cost_per_month or 1) / (sampler.monthly(now[name]) or 1) for name, way in ways.items()
    }

    def month(at: int, factor: float) -> Month:
        grown = replace(sizer, windows=sizer.windows.grown(factor))
        then = _counted(grown, headroom)
        peak = then["static"].astype(int)
        gpus = {name: float(each @ sampler.gpus * over.get(name, 1)) for name, each in then.items()}
        costs = {name: (sampler.monthly(each) or 0) * dearer.get(name, 1) for name, each in then.items()}
        return Month(
            at,
            grown.windows.peak,
            *pool_counts(peak.tolist()),
            peak_gpus=int(peak @ sampler.gpus),
            gpu_hours={name: each * HOURS_A_MONTH for name, each in gpus.items()},
            cost_per_month=costs if sampler.prices else None,
        )

    return [month(at, factor) for at, factor in enumerate(factors)]
