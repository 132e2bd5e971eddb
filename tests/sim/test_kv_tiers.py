"""DRAM, NVMe and the links, on runs whose results follow from arithmetic, and on a real trace."""

from dataclasses import replace

import numpy as np
import pytest

from perfmodel.sim import POLICIES
from perfmodel.sim.compiled import entry, native
from perfmodel.sim.memory import kv_tiers
from perfmodel.workload import ideal_hit_tokens, load_trace
from tests.bound.cases import linear_table, make_trace
from tests.latency.conftest import deploy, fitted
from tests.sim.scenarios import Scenario, plain, with_tiers

A, B, FLUSH = "a" * 9, "b" * 9, "z" * 20
LINKS = {"host": (0.5, 1 / 8), "nvme": (1, 1 / 4), "replica": (0.25, 1 / 16)}
EIGHT_BLOCKS_S = {"host": 1.5, "nvme": 3, "replica": 0.75}


def story(arrivals, dram_blocks, nvme_blocks, ttft_limit_s=np.inf, **links):
    """A token is a block and takes a second to compute. HBM holds 20, so `FLUSH` spills all else."""
    arrival_s, prompts = zip(*arrivals, strict=True)
    trace = make_trace(arrival_s, [len(prompt) for prompt in prompts], 1, prompts)
    case = plain(trace, linear_table(token_s=1), ttft_limit_s, kv_tokens=20)
    return with_tiers(case, dram_blocks, nvme_blocks, **LINKS | links)


@native
@entry
def equations(overhead_s, bytes_per_s, size_bytes, budget_s):
    return (
        kv_tiers.restore_time_s(overhead_s, 1 / bytes_per_s, size_bytes),
        kv_tiers.restorable_bytes(budget_s, overhead_s, 1 / bytes_per_s),
    )


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        pytest.param((0.001, 50e9, 1e9, 0.101), (0.021, 5e9), id="one link"),
        pytest.param((0.003, 1 / (1 / 10e9 + 1 / 40e9), 2e9, 0.503), (0.253, 4e9), id="two links in turn"),
        pytest.param((0.001, 50e9, 0.0, 0.0005), (0.001, 0), id="the overhead takes the budget"),
        pytest.param((0.001, 50e9, 1e9, -1.0), (0.021, 0), id="no budget"),
    ],
)
def test_equations_6_and_7(given, expected):
    assert equations(*given) == pytest.approx(expected)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    ("dram", "nvme", "from_dram", "from_nvme", "restore_s"),
    [
        pytest.param(40, 0, 8, 0, 1.5, id="DRAM"),
        pytest.param(0, 40, 0, 8, 3 + 1.5, id="NVMe"),
        pytest.param(6, 40, 6, 2, (1 + 2 / 4) + 1.5, id="the tail on NVMe"),
        pytest.param(4, 0, 4, 0, 0.5 + 4 / 8, id="the tail lost"),
    ],
)
def test_a_spilled_prefix_comes_back_over_its_links(policy, dram, nvme, from_dram, from_nvme, restore_s):
    outcome = story([(0, A), (100, FLUSH), (200, A)], dram, nvme).run(policy)
    assert (outcome.dram_hit_tokens[2], outcome.nvme_hit_tokens[2]) == (from_dram, from_nvme)
    assert outcome.restore_s[2] == pytest.approx(restore_s)
    assert outcome.ttft_s[2] == pytest.approx(restore_s + 9 - from_dram - from_nvme)


@pytest.mark.parametrize(
    ("gap_s", "restore_s"),
    [
        pytest.param(0, 0.5 + 2, id="together"),
        pytest.param(0.5, 0.5 + 0.5 + 2 * 0.5, id="half of each"),
        pytest.param(1, 0.5 + 1, id="an overhead takes no bandwidth"),
    ],
)
def test_two_restores_on_one_link_share_it(gap_s, restore_s):
    outcome = story([(0, A), (50, B), (100, FLUSH), (200, A), (200 + gap_s, B)], 40, 0).run("fcfs")
    first_s, second_s = outcome.restore_s[3:]
    assert (first_s, second_s) == pytest.approx((restore_s, restore_s))


def test_a_restore_blocks_no_other_request():
    outcome = story([(0, A), (100, FLUSH), (200, A), (200, "c")], 0, 40).run("fcfs")
    assert outcome.ttft_s[2:] == pytest.approx([4.5 + 1, 1])


@pytest.mark.parametrize(
    ("between", "dram", "nvme", "crossed"),
    [("y", 40, 0, ["replica"]), (FLUSH, 40, 0, ["host", "replica"]), (FLUSH, 0, 40, list(LINKS))],
)
def test_a_hit_on_another_replica_crosses_the_replica_link(between, dram, nvme, crossed):
    case = story([(0, A), (50, "x"), (100, between), (200, A), (300, A)], dram, nvme)
    outcome = replace(case, replicas=2, router="round-robin").run("fcfs")
    assert outcome.remote_hit_tokens.tolist() == [0, 0, 0, 8, 0]
    assert outcome.restore_s[3] == pytest.approx(sum(EIGHT_BLOCKS_S[link] for link in crossed))
    assert outcome.hit_tokens[4] == 8


@pytest.mark.parametrize(("dram", "link"), [(0, LINKS["replica"]), (40, None)])
def test_replicas_share_nothing_without_both_a_deeper_tier_and_a_link(dram, link):
    case = story([(0, A), (100, A)], dram, 0, replica=link)
    assert not replace(case, replicas=2, router="round-robin").run("fcfs").hit_tokens.any()


@pytest.mark.parametrize(("policy", "ttft_s"), [("fcfs", 20 + 3 + 1.5 + 1), ("cascade-memory", 20 + 1.5 + 1)])
def test_a_prefetch_reads_nvme_while_hbm_is_full(policy, ttft_s):
    arrivals = [(0, A), (100, FLUSH), (150, "y" * 20), (200, "x" * 20), (200, A)]
    outcome = story(arrivals, 16, 100).run(policy)
    assert outcome.nvme_hit_tokens[4] == 8
    assert (outcome.restore_s[4], outcome.ttft_s[4]) == pytest.approx((3 + 1.5, ttft_s))


def test_a_cancelled_restore_is_no_hit_on_its_tier():
    # The decode outgrows HBM and evicts the restore. The prompt's twin then computes it for both.
    prompts = [A, FLUSH, "x" * 10, A, A]
    trace = make_trace([0, 100, 200, 210, 211], [9, 20, 10, 9, 9], [1, 1, 6, 1, 1], prompts)
    case = plain(trace, linear_table(token_s=1), [99, 99, 50, 99, 60], kv_tokens=20)
    outcome = with_tiers(case, 40, 0, host=(0, 8)).run("edf")
    assert (outcome.preemptions[3], outcome.hit_tokens[3], outcome.dram_hit_tokens[3]) == (1, 8, 0)


def test_on_a_slow_nvme_link_cascade_recomputes_where_fcfs_waits():
    prompts = [letter * 9 for letter in "abcdef"] * 3
    case = story([(100 * at, prompt) for at, prompt in enumerate(prompts)], 0, 100, 12, nvme=(1, 2))
    fcfs, cascade = case.run("fcfs"), case.run("cascade")
    assert fcfs.ttft_s == pytest.approx([9] * 6 + [(1 + 8 * 2) + 1.5 + 1] * 12)
    assert cascade.ttft_s == pytest.approx([9] * 18)
    assert (fcfs.nvme_hit_tokens.sum(), cascade.nvme_hit_tokens.sum()) == (12 * 8, 0)
    assert (np.sum(fcfs.ttft_s <= 12), np.sum(cascade.ttft_s <= 12)) == (6, 18)


@pytest.fixture(scope="module")
def mooncake(shared_data):
    return load_trace(shared_data / "traces" / "mooncake_conversation.jsonl").first(1200)


def on_four_replicas(trace, **changes):
    deployment = deploy(kv_tokens=300_000, **changes)
    return Scenario(trace, deployment, fitted().table, np.full(len(trace), 2.0), 4, log_latency=-3.0)


def test_more_dram_raises_a_real_traces_hit_rate_towards_the_ideal(mooncake):
    ideal, hits = ideal_hit_tokens(mooncake).sum(), []
    for dram_bytes in (0, 5e10, 2e11, 8e11, 1e14):
        outcome = on_four_replicas(mooncake, dram_bytes=dram_bytes).run("fcfs")
        assert outcome.completed.all()
        hits.append(outcome.hit_tokens.sum())
    assert np.all(np.diff(hits) > 0)
    assert hits[0] < 0.5 * ideal
    assert 0.98 * ideal < hits[-1] <= ideal


def test_on_a_real_trace_with_slow_nvme_cascade_meets_more_slos(mooncake):
    hardware = deploy().hardware.model_copy(update={"nvme_gb_per_s": 0.1})
    case = on_four_replicas(mooncake, hardware=hardware, nvme_bytes=1e14)
    fcfs, cascade = case.run("fcfs"), case.run("cascade")
    assert cascade.nvme_hit_tokens.sum() < 0.1 * fcfs.nvme_hit_tokens.sum()
    assert np.sum(cascade.ttft_s <= case.ttft_limit_s) > np.sum(fcfs.ttft_s <= case.ttft_limit_s)
