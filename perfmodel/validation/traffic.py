"""Requests like those that a benchmark's summary describes."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from perfmodel.errors import InputError
from perfmodel.limits import MAX_MEASURED_REQUESTS
from perfmodel.measurements import Load, Requests
from perfmodel.measurements.records import LENGTH_SPREAD, Lengths, Repeats
from perfmodel.options.declared import Scenario
from perfmodel.study.server import Server
from perfmodel.workload import PrefixTree, Trace
from perfmodel.workload.trace import DEFAULT_CLASS, Floats, Ints

REQUESTS_PER_CLIENT = 10
OPEN_LOOP_REQUESTS = 1000
WARM_UP_GAP_S = 1.0
"""Assumed, for the requests that fill the caches: slow enough that a run starts on an idle fleet."""
_DRAIN_S = 600.0


@dataclass
class Traffic:
    """Draws traces, and keeps a note of what their summaries left open."""

    scenario: Scenario
    notes: dict[str, None] = field(default_factory=dict)

    def of_requests(self, work: Requests) -> Trace:
        # A closed loop's start times follow from its latencies, so replaying them would leak the answer.
        if work.timed and not (work.clients or self.scenario.clients):
            return work.trace
        return replace(work.trace, arrival_s=self._arrivals_s(len(work.trace), work))

    def longest(self, load: Load) -> tuple[int, int]:
        """The most tokens that a prompt may have, and a whole request."""
        inputs, outputs = (round(most) for _, most in self._ranges(load))
        return inputs, inputs + outputs

    def of_load(self, load: Load, server: Server, replicas: int) -> tuple[Trace, int]:
        """The trace, and how many of its first requests only warm the caches."""
        rng, count = np.random.default_rng(self.scenario.seed), self._count(load, server, replicas)
        repeats = load.repeats
        warm_up = repeats.prompts or repeats.groups if repeats else 0
        if count + warm_up > MAX_MEASURED_REQUESTS:
            raise InputError(
                f"a run of {count + warm_up:,} requests is beyond the limit of {MAX_MEASURED_REQUESTS:,}."
            )
        inputs, outputs = (_uniform(*ends, count + warm_up, rng) for ends in self._ranges(load))
        arrival_s, prefixes = self._arrivals_s(count, load), PrefixTree.empty(count)
        if repeats:
            self.notes["A run with shared prefixes starts idle, with each prompt seen once before."] = None
            prefixes = _shared(repeats, round(load.input_tokens), count, rng)
            warming_s = WARM_UP_GAP_S * np.arange(warm_up)
            arrival_s = np.r_[warming_s, warming_s[-1] + _DRAIN_S + arrival_s]
        zeros = np.zeros(count + warm_up, np.int64)
        return Trace("run", arrival_s, inputs, outputs, zeros, (DEFAULT_CLASS,), zeros, prefixes), warm_up

    def _count(self, load: Load, server: Server, replicas: int) -> int:
        scenario = self.scenario
        clients, rate = scenario.clients or load.clients, scenario.request_rate or load.request_rate
        if count := scenario.requests or load.requests:
            return count
        if load.duration_s and rate:
            return max(1, round(load.duration_s * rate))
        if load.duration_s and clients:
            return clients + math.ceil(load.duration_s * _rate_limit(load, server, clients, replicas))
        each = f"{REQUESTS_PER_CLIENT} requests a client" if clients else f"{OPEN_LOOP_REQUESTS:,} requests"
        self.notes[f"A run has {each} (--requests), and its means include the opening ones."] = None
        return REQUESTS_PER_CLIENT * clients if clients else OPEN_LOOP_REQUESTS

    def _ranges(self, load: Load) -> list[tuple[float, float]]:
        sides = ((load.input_tokens, load.input_range), (load.output_tokens, load.output_range))
        return [self._range(load, *side) for side in sides]

    def _range(self, load: Load, tokens: float, stated: Lengths | None) -> tuple[float, float]:
        if load.repeats:
            return tokens, tokens
        if stated:
            return stated
        spread = LENGTH_SPREAD if self.scenario.length_spread is None else self.scenario.length_spread
        # Nominal lengths are the longest; mean ones lie in the middle.
        top = 1.0 if load.nominal else 1 / (1 - spread / 2)
        if self.scenario.length_spread is None:
            of = "the nominal" if load.nominal else "their mean"
            note = f"Lengths are uniform in {top * (1 - spread):.0%}-{top:.0%} of {of} (--length-spread)."
            self.notes[note] = None
        return tokens * top * (1 - spread), tokens * top

    def _arrivals_s(self, count: int, work: Load | Requests) -> Floats:
        rate = self.scenario.request_rate or work.request_rate
        if rate is None:
            return np.zeros(count)
        self.notes["Arrival times are not recorded: they are drawn at the run's rate (--seed)."] = None
        gaps = np.random.default_rng(self.scenario.seed).gamma(work.burstiness, 1 / work.burstiness, count)
        return (np.cumsum(gaps) - gaps[0]) / rate


def _uniform(least: float, most: float, count: int, rng: np.random.Generator) -> Ints:
    """Evenly spaced and shuffled, so that their mean is exact."""
    shares = (rng.permutation(count) + 0.5) / count
    return np.maximum(1, np.rint(most - (most - least) * shares)).astype(np.int64)


def _rate_limit(load: Load, server: Server, clients: int, replicas: int) -> float:
    """Twice the rate of steps that each hold every client, which no closed loop reaches."""
    table, deployment = server.step_model.gpu_table, server.deployment
    batch, inputs, outputs = (
        math.ceil(clients / replicas / deployment.dp),
        load.input_tokens,
        load.output_tokens,
    )
    decoding_s = (
        (outputs - 1) / deployment.accept * table.step_s(batch, round(batch * (inputs + outputs / 2)))
    )
    return 2 * clients / max(decoding_s, float(table.tokens(batch * (inputs + outputs))))


def _shared(repeats: Repeats, inputs: int, count: int, rng: np.random.Generator) -> PrefixTree:
    """A node for each group, and one for each prompt. Every leaf is used once, and then `count` are drawn."""
    groups, prompts = repeats.groups, repeats.prompts or 0
    if not prompts or repeats.shared_tokens in (0, inputs):
        # Whole prompts are all that is shared, or the groups' prefixes are.
        nodes = groups if repeats.shared_tokens else prompts
        parent, end = np.full(nodes, -1), np.full(nodes, repeats.shared_tokens or inputs)
        leaves = np.arange(prompts or groups) % nodes
    else:
        parent = np.r_[np.full(groups, -1), np.arange(prompts) % groups]
        end = np.r_[np.full(groups, repeats.shared_tokens), np.full(prompts, inputs)]
        leaves = groups + np.arange(prompts)
    return PrefixTree(parent, end, np.r_[rng.permutation(leaves), rng.choice(leaves, count)])
