"""What `plan --demand` answers.

Times are seconds on the demand's clock. For a split, `replicas` is the prefill pool's and `decode_replicas`
the decode pool's, while GPUs and costs are of both. Every count includes the spares and the margin.
"""

from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True)
class Step:
    """These replicas are ready from `start_s` until the next step."""

    start_s: float
    rate: float
    """Requests a second. In a gap it is assumed: the higher of the rates on either side."""
    replicas: int
    decode_replicas: int | None
    gpus: int
    is_gap: bool


@dataclass(frozen=True)
class Order:
    """From `at_s` on, this many are asked for. A rise comes one start-up delay before it is needed."""

    at_s: float
    replicas: int
    decode_replicas: int | None


@dataclass(frozen=True)
class Hour:
    """For the plot. An hour that was not simulated is estimated from the simulated one most like it."""

    start_s: float
    rate: float
    gpus: float
    """The mean number that is paid for."""
    missed: float
    """The worst class's share."""
    is_simulated: bool


@dataclass(frozen=True)
class Way:
    """One way to run the fleet, over one span of the demand."""

    gpu_hours: float
    """Paid for, which includes starting and draining."""
    cost_per_month: float | None
    peak_gpus: int
    """The most that it may ask for."""
    attainment: float
    """The worst class's."""
    meets_target: bool
    worst_hour_attainment: float
    """The lowest of the simulated hours, which include the one expected to be hardest."""
    worst_hour_start_s: float
    hours: list[Hour]


@dataclass(frozen=True)
class PoolAutoscaler:
    """One pool's HPA."""

    role: str
    """`both`, `prefill` or `decode`."""
    metric: str
    """As `sim.Autoscaler` names it."""
    target: float
    """The metric's mean over the replicas."""
    min_replicas: int
    max_replicas: int
    stabilization_s: float


@dataclass(frozen=True)
class HeldOut:
    """Each way made from the demand before `start_s` alone, and simulated from there to `end_s`."""

    start_s: float
    end_s: float
    static: Way
    scheduled: Way
    """A daily schedule, made as `DailySchedule` is."""
    autoscaled: Way
    autoscalers: list[PoolAutoscaler]


@dataclass(frozen=True)
class DailySchedule:
    """What to deploy: each hour of the day is sized for the highest rate that any day had in it."""

    orders: list[Order]
    """From 0 to under 86,400 s after the demand's first window starts, and again every day."""
    gpu_hours_per_day: float
    """Without draining."""
    cost_per_month: float | None


@dataclass(frozen=True)
class Month:
    """The same demand, grown. Its figures follow from the sizes that were simulated for month 0."""

    month: int
    """0 is the demand as given."""
    peak_rate: float
    peak_replicas: int
    peak_decode_replicas: int | None
    peak_gpus: int
    gpu_hours: dict[str, float]
    """In a month, by `static`, `scheduled`, `autoscaled` and, if there is such a schedule, `daily`."""
    cost_per_month: dict[str, float] | None


@dataclass(frozen=True)
class Sampling:
    """How much of the demand was simulated."""

    hours: int
    simulated_hours: int
    """Those that stand behind the figures of at least one way."""
    requests: int
    simulated_requests: int
    """In those runs, with their warm-up."""
    cell_rate: float
    """A busier hour is simulated on a cell: about this many requests a second, on its share of the fleet."""
    peak_share: float
    """The cell's share of the peak. Below 1, the plan's `trace`, counts by policy and `decision.count` are
    one cell's, while the rest of `decision` is the whole fleet's."""


@dataclass(frozen=True)
class DemandPlan:
    name: str
    duration_s: float
    mean_rate: float
    peak_rate: float
    startup_s: float
    gaps: list[tuple[float, float]]
    """The start and the end of each."""
    schedule: list[Step]
    """Made with hindsight, for this very demand. `scheduled` is its result."""
    orders: list[Order]
    """What carries out `schedule`."""
    headroom: float
    """The share by which rates were raised, beyond the margin, before the schedule was sized."""
    static: Way
    scheduled: Way
    autoscaled: Way
    autoscalers: list[PoolAutoscaler]
    """One for each pool, searched on the whole demand."""
    daily: DailySchedule | None
    """None for less than a day of demand."""
    held_out: HeldOut | None
    """None for less than two days."""
    recommended: str
    """`static`, `scheduled` (which means `daily`) or `autoscaled`."""
    why: str
    """One sentence."""
    months: list[Month]
    """Empty without --growth or --months."""
    sampling: Sampling
    origin: datetime | None = field(repr=False)
    """The date of time 0, if the demand has dates."""
