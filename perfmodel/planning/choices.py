"""What a buyer is told: the decision, and the choices that stand beside it."""

from dataclasses import dataclass, field
from typing import Any

from perfmodel.planning.counting import Count
from perfmodel.planning.shortfall import Shortfall
from perfmodel.planning.spares import FailureTest
from perfmodel.planning.uncertainty import Uncertainty
from perfmodel.planning.versus import Versus
from perfmodel.serving import plugin
from perfmodel.study.results import DeploymentSummary

HOURS_A_MONTH = 730


@dataclass(frozen=True)
class PoolChoice:
    """One pool of a split."""

    deployment: DeploymentSummary
    replicas: int
    gpus: int
    total_replicas: int | None
    """With any spares and margin."""
    serve_args: list[str]
    serve_config: dict[str, Any]


@dataclass(frozen=True)
class Choice:
    """A deployment, a scheduler and a router, at a count that meets the target while one fewer does not."""

    gpus: int
    replicas: int
    pools: dict[str, PoolChoice] | None
    """Those of a split. GPUs and costs are then of both, and the other fields describe a prefill replica."""
    link: str | None
    """What carries the KV between those pools: `nvlink` or `network`."""
    total_link: str | None
    """The same with the spares and the margin, which may not fit in the NVLink domain."""
    options: dict[str, Any]
    """The scenario keys with which `compare`, on the same workload and SLOs, repeats this result."""
    deployment: DeploymentSummary
    policy: str
    router: str | None
    """None for one replica of one rank, or for a router of the user's own."""
    attainment: float
    """The worst class's."""
    worst_ttft_s: float
    """The longest that any request waited for its first token."""
    needs: list[str]
    """Software beside the engine."""
    serve_args: list[str]
    """The engine's flags for each replica."""
    serve_config: dict[str, Any]
    """What the file that those flags name holds, if they name one."""
    total_replicas: int | None
    """With the spares and the margin. None if no count has room for the margin."""
    total_gpus: int | None
    failure: FailureTest | None
    """With spares: what happens to `total_replicas` when as many fail."""
    cost_per_hour: float | None
    cost_per_month: float | None
    """Like `cost_per_hour`, of `total_gpus`."""
    cost_per_million_tokens: float | None
    """Of the output tokens that meet their SLO."""
    count: Count = field(repr=False, compare=False)
    """`count.tried[replicas]` is the summary of its simulation."""

    @property
    def is_plugged(self) -> bool:
        """Whether it is scheduled by the vLLM plug-in."""
        return plugin.NEED in self.needs


@dataclass(frozen=True)
class Decision(Choice):
    """The cheapest choice that runs on software that can be installed today."""

    stock: Choice | None
    """The cheapest with the engine's own scheduler. It is the decision itself unless the vLLM plug-in saves
    GPUs, and None if only the plug-in meets the target."""
    spares: int
    margin: float
    gpus_range: tuple[int, int | None] | None
    """The 90% range of `gpus`, from the latency model's error. It may have no upper end, or be unknown."""
    slow_end: DeploymentSummary | None
    """The wider layout on which the range ends, if that would then take fewer GPUs."""
    uncertainty: Uncertainty | None
    growth: float | None
    """Arrivals this share faster were simulated on `replicas`, and met the target. A short trace was also
    played back to back."""
    lasting_gpus: int | None
    """What `gpus` becomes if the traffic goes on. None if the trace is too short, or no count lasts."""
    shortfall: Shortfall | None
    """At one replica fewer."""
    floor_gpus: int | None
    """No scheduler meets the target on fewer with any deployment that was searched, at our step times."""
    searched: int
    """The deployments that it was chosen among, beside any splits that `split` counts."""
    split: Versus | None
    """None unless a search weighed splits against one pool."""
    rival: Choice | None
    """The best one pool beside a split, or the best split beside one pool, if that was counted."""
    load_balancer: Choice | None
    """The same replicas behind round-robin routing. None if no count is then enough."""
    runner_up: Choice | None
    """The next cheapest GPU or precision or, where there is only one, the next cheapest layout."""
    alternatives: list[Choice]
    """The best of each GPU, engine and precision, cheapest first. The decision is one of them."""
    upside: list[Choice]
    """What cannot be installed, where that would save GPUs. The cheapest is first."""
