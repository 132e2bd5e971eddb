"""What `plan` answers."""

from dataclasses import dataclass, field

from perfmodel.planning.choices import Decision, PoolChoice
from perfmodel.planning.counting import Count
from perfmodel.planning.demand.results import DemandPlan
from perfmodel.planning.shortfall import Shortfall, Unreachable
from perfmodel.planning.uncertainty import Uncertainty
from perfmodel.spec import Slo
from perfmodel.study.results import DeploymentSummary, Result, TraceSummary


@dataclass(frozen=True)
class Option:
    """One policy on one deployment. What depends on a count is None where none meets the target."""

    policy: str
    deployment: DeploymentSummary
    floor_replicas: int | None
    replicas: int | None
    gpus: int | None
    pools: dict[str, PoolChoice] | None
    """As in a `Choice`. `gpus` is then of both pools, and the other counts are the prefill pool's."""
    attainment: float | None
    """Of all requests, as in `compare`."""
    class_attainment: dict[str, float]
    """In units of the objective. These are held to the target."""
    goodput_tps: float | None
    tpot_p50_s: float | None
    jain_length: float | None
    jain_class: float | None
    cost_per_hour: float | None
    cost_per_million_tokens: float | None
    """Of the output tokens that meet their SLO."""
    shortfall: Shortfall | None
    """At one replica fewer or, where no count is enough, at the most that were tried."""
    unreachable: list[Unreachable]
    is_stock_policy: bool
    beyond_stock: list[str]
    """What it needs that `serve_args` do not give."""
    serve_args: list[str]
    router: str | None
    """What stands before the replicas. None for one of the user's own."""
    count: Count = field(repr=False, compare=False)


@dataclass(frozen=True)
class Recommendation(Option):
    growth: float | None
    """Arrivals this share faster were simulated at the same count, and met the target."""
    uncertainty: Uncertainty | None


@dataclass(frozen=True)
class TierSaving:
    """A policy's GPUs without a KV tier and those below it, and what having the tier saves."""

    gpus_without: int | None
    gpus_saved: int | None
    policy: str
    """The recommended one or, if the recommendation has no tiers, the best that has."""


@dataclass(frozen=True)
class Pruned:
    """A deployment that was not simulated, since its floor alone costs more than a known answer."""

    deployment: DeploymentSummary
    floor_replicas: int


@dataclass(frozen=True)
class Plan(Result):
    target: float
    objective: str
    decision: Decision | None
    """None where nothing that can be installed meets the target."""
    search: bool
    """Whether the options that the user left unset were searched."""
    trace: TraceSummary
    slos: dict[str, Slo]
    tier_slos: dict[int, Slo]
    deployments: int
    """How many the search chose among."""
    deployment: DeploymentSummary
    """The recommended one, or else the first."""
    floor_replicas: int | None
    """For that deployment."""
    recommended: Recommendation | None
    recommended_stock: Recommendation | None
    """`fcfs` with no offload."""
    serve_args: list[str]
    policies: dict[str, Option]
    """Each policy's cheapest."""
    stock: Option
    tier_savings: dict[str, TierSaving]
    options: list[Option]
    """All that were simulated, cheapest first."""
    pareto: list[int]
    """The places in `options` of those that no other beats in both cost and median TPOT."""
    pruned: list[Pruned]
    assumptions: list[str]
    demand: DemandPlan | None = None
    """With --demand."""
