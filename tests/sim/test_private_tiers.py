"""Private KV tiers, in cases that can be worked out by hand."""

import math
from dataclasses import replace

import pytest

from tests.bound.cases import make_trace
from tests.sim.scenarios import plain, private, scenario, with_tiers


def one_at_a_time(prompts, dram_blocks, nvme_blocks=0, outputs=1):
    """HBM holds two prompts of 8 tokens, in blocks of one."""
    count = len(prompts)
    trace = make_trace([1e6 * r for r in range(count)], [8] * count, [outputs] * count, prompts)
    case = plain(trace, scenario(0).table, math.inf, block_size=1, kv_tokens=16)
    return with_tiers(case, dram_blocks, nvme_blocks, host=(0, 1), nvme=(0, 1), replica=(0, 1))


CYCLE = [letter * 8 for letter in "abca"]


@pytest.mark.parametrize(("dram_blocks", "restored"), [(8, 0), (16, 0), (20, 4), (24, 7)])
def test_a_private_tier_helps_only_as_far_as_it_exceeds_hbm(dram_blocks, restored):
    case = one_at_a_time(CYCLE, dram_blocks)
    assert private(case).run("fcfs").dram_hit_tokens[-1] == restored
    assert case.run("fcfs").dram_hit_tokens[-1] == 7


def test_generated_tokens_take_no_room():
    assert private(one_at_a_time(CYCLE, 24, outputs=8)).run("fcfs").dram_hit_tokens[-1] == 7


def test_nvme_keeps_a_copy_of_dram_too():
    outcome = private(one_at_a_time(CYCLE, 18, 21)).run("fcfs")
    assert (outcome.dram_hit_tokens[-1], outcome.nvme_hit_tokens[-1]) == (2, 3)


def test_no_replica_hits_anothers_cache():
    case = replace(one_at_a_time(["a" * 8] * 2, 24), replicas=2, router="round-robin")
    assert (case.run("fcfs").hit_tokens[-1], private(case).run("fcfs").hit_tokens[-1]) == (7, 0)
