"""The best splits of one GB200 NVL72 for DeepSeek-R1, under the closed loop of the published runs.

The step tables size each split and choose those worth simulating. Every figure is then the simulation's.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from perfmodel.measurements import Load
from perfmodel.options.declared import Scenario
from perfmodel.planning.capacity_frontier import unbeaten
from perfmodel.spec import ClusterSpec
from perfmodel.study.server import Server
from perfmodel.validation.setups import Setups

RACK_GPUS = 72
SERVER = {"model": "deepseek-r1", "hardware": "gb200", "backend": "trtllm", "weights": "nvfp4"}
_PREFILL = {"tp": 1, "dp": 4, "ep": 4, "chunk": 16384}
_DECODES = (
    *({"tp": gpus, "ep": gpus} for gpus in (4, 8)),
    *({"tp": 1, "dp": gpus, "ep": gpus} for gpus in (4, 8, 16, 32)),
    *({"tp": 1, "dp": gpus, "ep": gpus, "expert_slots": 288} for gpus in (16, 32, 48)),
)
_BATCHES = tuple(2**power for power in range(10))

Place = tuple[float, float]
"""Output tokens a second: for each user, and for each GPU of both pools."""


@dataclass(frozen=True)
class FrontierPoint:
    cluster: ClusterSpec
    clients: int
    ttft_s: float
    place: Place


@dataclass(frozen=True)
class _Split:
    options: dict[str, Any]
    clients: int
    likely: Place


def rack_frontier(load: Load, drafts: Iterable[int]) -> list[FrontierPoint]:
    setups = Setups(Scenario())
    splits = (each for own in product(_DECODES, drafts) for each in _splits(setups, load, *own))
    points = (_simulated(setups, load, each) for each in unbeaten(splits, lambda each: each.likely))
    return unbeaten(points, lambda each: each.place)


def _step_s(server: Server, batch: int, context: float, prompts: list[tuple[int, int]]) -> float:
    """With every rank as full."""
    table, deployment = server.table, server.deployment
    tokens = batch * (1 + deployment.draft_tokens) + sum(tokens for tokens, _ in prompts)
    others_s = table.experts(deployment.dp * tokens) - table.experts(tokens)
    return table.step_s(batch, round(batch * context), prompts, deployment.draft_tokens) + float(others_s)


def _splits(setups: Setups, load: Load, layout: dict[str, int], drafts: int) -> Iterator[_Split]:
    """For each batch that fits a decode rank, the sizes that serve the most for each GPU."""
    layout = layout | {"max_batch": _BATCHES[-1], "chunk": _BATCHES[-1] * (1 + drafts)}
    shared = SERVER | {"kv_dtype": "fp8", "draft_tokens": drafts}
    servers = setups.experiment("", shared | {"prefill": _PREFILL, "decode": layout}, load).servers
    (prefill, decode), (inputs, outputs) = (each.deployment for each in servers), load.mean_tokens()
    prompts = [(round(inputs), 0)] * int(prefill.chunk // inputs)
    prefill_s = _step_s(servers[0], 0, 0, prompts)
    prefill_rps = prefill.dp * len(prompts) / prefill_s
    counts = product(range(1, RACK_GPUS // prefill.gpus), range(1, RACK_GPUS // decode.gpus + 1))
    gpus = {each: each[0] * prefill.gpus + each[1] * decode.gpus for each in counts}
    for batch in (each for each in _BATCHES if each * (inputs + outputs) <= decode.kv_capacity_tokens):
        tpot_s = _step_s(servers[1], batch, inputs + outputs / 2, []) / decode.accept
        decode_rps = decode.dp * batch / (outputs * tpot_s)
        rates = {
            each: min(each[0] * prefill_rps, each[1] * decode_rps) / used
            for each, used in gpus.items()
            if used <= RACK_GPUS
        }
        best = max(rates, key=rates.__getitem__)
        pools = {"prefill": _PREFILL | {"replicas": best[0]}, "decode": layout | {"replicas": best[1]}}
        rate = rates[best] * gpus[best]
        # By Little's law. A request waits out one prefill step and takes the next, each as full as the pool.
        ttft_s = 2 * prefill_s * rate / (best[0] * prefill_rps)
        clients = round(rate * (ttft_s + outputs * tpot_s))
        yield _Split(shared | pools, clients, (1 / tpot_s, rates[best] * outputs))


def _simulated(setups: Setups, load: Load, split: _Split) -> FrontierPoint:
    experiment = setups.experiment("", split.options, replace(load, clients=split.clients))
    replay, cluster = experiment.replay(), experiment.cluster
    ttft_s, tpot_s = replay.typical_s("mean").tolist()
    place = 1 / tpot_s, replay.rate * load.mean_tokens()[1] / cluster.gpus
    return FrontierPoint(cluster, split.clients, ttft_s, place)
