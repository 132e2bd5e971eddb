"""No simulated split cluster beats its bound or its floors."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from perfmodel.bound import OBJECTIVES, solve_bound, split_floor
from tests.sim.scenarios import scenario, split, tiered, wide

POLICIES = {"vllm": "fcfs", "sglang": "sglang", "trtllm": "trtllm"}


def crowded(seed):
    """With any engine, and with attention DP, drafts or KV tiers in turn."""
    case = [scenario(seed), wide(scenario(seed), seed // 4), tiered(seed), scenario(seed)][seed % 4]
    case = split(case, seed, list(POLICIES)[seed % 3])
    if seed % 4 == 3:
        case = replace(case, link=case.link._replace(bytes_per_token=32))
    step_s = case.table.step_s(2, 40, [(4, 8)])
    return replace(
        case,
        trace=case.trace.sped_up(4),
        ttft_limit_s=np.minimum(case.ttft_limit_s, 20 * step_s),
        class_tpot_limits_s=(case.decode.table.step_s(2, 40, [(4, 8)]),),
        clients=None,
    )


def served(case, policy):
    outcome, (ttft_limit_s, tpot_limit_s, _) = case.run(policy), case.terms
    steady = outcome.e2e_s - outcome.ttft_s <= tpot_limit_s * (case.trace.output_tokens - 1)
    return (outcome.ttft_s <= ttft_limit_s) & steady


@pytest.mark.parametrize("seeds", [range(10, 21), pytest.param(range(21, 70), marks=pytest.mark.slow)])
def test_no_policy_beats_the_bound_or_a_floor(seeds):
    binding = set()
    for seed in seeds:
        case, objective = crowded(seed), OBJECTIVES[seed // 4 % 2]
        weights = case.trace.output_tokens if objective == "tokens" else None
        policies = (POLICIES[case.deployment.backend_name], "edf", "sjf", "cascade")
        best = max(np.average(served(case, policy), weights=weights) for policy in policies)
        problem, decode = (case.trace, case.deployment, case.table, *case.terms[:2]), case.decode
        has_floor = best > 0 and seed % 5 == 0
        with patch("perfmodel.bound.split.kv_link", return_value=case.link):
            bound = solve_bound(*problem, case.replicas, objective, decode=decode)
            floor = split_floor(*problem, decode, best, objective) if has_floor else None
        assert best <= bound.share + 1e-12, seed
        binding.add(bound.binding_pool)
        if has_floor:
            assert floor.prefill <= case.replicas and floor.decode <= decode.replicas, seed
            assert (
                floor.gpus <= case.replicas * case.deployment.gpus + decode.replicas * decode.deployment.gpus
            )
    assert binding >= {"prefill", "decode", "link"}
