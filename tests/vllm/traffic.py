"""Seeded random cases for one replica, in the forms that vLLM and the simulator each take."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from tests.bound.cases import make_trace, ragged_table
from tests.sim.scenarios import Scenario, plain
from tests.vllm.harness import Sent, Served, replay

BLOCK = 16
QUEUE_ORDERS = {"fcfs": "fcfs", "edf": "priority", "sjf": "priority"}
"""The `--scheduling-policy` under which vLLM runs each of our policies."""


class Case(NamedTuple):
    scenario: Scenario
    prompts: list[str]
    """One character is one token."""

    def in_vllm(self, policy, scheduler_class=None):
        case, trace = self.scenario, self.scenario.trace
        keys = {"edf": trace.arrival_s + case.ttft_limit_s, "sjf": trace.input_tokens}
        priorities = keys.get(policy, np.zeros(len(trace))).astype(int).tolist()
        prompts = [list(prompt.encode()) for prompt in self.prompts]
        sent = list(map(Sent, trace.arrival_s.tolist(), prompts, trace.output_tokens.tolist(), priorities))
        return replay(sent, case.deployment, case.table, scheduler_class, QUEUE_ORDERS[policy])

    def in_engine(self, policy):
        ran = self.scenario.run(policy)
        columns = ran.arrival_s + ran.ttft_s, ran.arrival_s + ran.e2e_s, ran.hit_tokens, ran.preemptions
        return list(map(Served, *(column.tolist() for column in columns)))


def _prompts(rng, count):
    """Most repeat, cut short or continue an earlier one."""
    prompts = []
    while len(prompts) < count:
        stem = prompts[rng.integers(len(prompts))] if prompts and rng.random() < 0.7 else ""
        stem = stem[: rng.integers(1, 200)]
        tail = rng.integers(1, 120) if not stem or rng.random() < 0.8 else 0
        prompts.append(stem + "".join(rng.choice(list("abcd"), tail)))
    return prompts


@cache
def _drawn(seed, count):
    rng = np.random.default_rng(seed)
    table = ragged_table(rng, [0, 1, 2, 4, 8, 16, 32, 64, 128], [0, 64, 128, 256, 512, 1024])
    step_s = table.step_s(4, 400, [(16, 32)])
    gaps_s = rng.exponential(step_s * rng.choice([0.5, 3, 8, 20]), count) * (rng.random(count) < 0.8)
    prompts = _prompts(rng, count)
    outputs = np.where(rng.random(count) < 0.2, rng.integers(1, 3, count), rng.integers(3, 60, count))
    trace = make_trace(np.cumsum(gaps_s.round()), list(map(len, prompts)), outputs, prompts)
    limits = {"chunk": int(rng.choice([32, 50, 128, 512])), "max_batch": int(rng.choice([3, 8, 32]))}
    limits_s = np.ceil(step_s * rng.choice([4, 40, 200], count))
    return Case(
        plain(trace, table, limits_s, block_size=BLOCK, prefix_caching=seed % 5 != 4, **limits), prompts
    )


def random_case(seed, count=40, **limits):
    """Times are exact in binary, so that events really tie and results can be compared bit for bit."""
    case, prompts = _drawn(seed, count)
    return Case(replace(case, deployment=case.deployment.model_copy(update=limits)), prompts)
