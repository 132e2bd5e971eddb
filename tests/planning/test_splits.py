"""Plans and capacities with a prefill pool and a decode pool, against `compare` and brute force."""

import json
from itertools import product

import numpy as np
import pytest

import perfmodel
from perfmodel.options.scenario import build_scenario
from perfmodel.planning.racks import most_replicas, split_sizes
from perfmodel.report.page import Entries
from perfmodel.report.pages.plan import plan_summary
from perfmodel.study.server import open_servers
from tests.planning.cases import QUICK

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")

TIGHT = {"request_rate": 30, "input_len": 2000, "output_len": 200, "duration": "8s", "slo": "1s,15ms"}
"""A step that holds a prompt's chunk is too slow for its decodes, which favours a split."""
LIMITS = {"tp": [1, 2], "chunk": [256, 2048], "max_batch": 256}
POOLS = {"prefill": {"tp": 1, "chunk": 2048}, "decode": {"tp": 2, "max_batch": 64}}


def attained(workload, options, prefill=None, decode=None):
    """The worst class by `compare`, with any other counts of replicas."""
    counts = {"prefill": prefill, "decode": decode}
    resized = {role: options[role] | {"replicas": count} for role, count in counts.items() if count}
    (found,) = perfmodel.compare(**workload | options | resized, no_bound=True).policies.values()
    return min(group.attainment for group in found.classes.values())


def size(found):
    return tuple(pool.replicas for pool in found.pools.values())


@pytest.fixture(scope="module")
def searched():
    return perfmodel.plan(**TIGHT | QUICK | LIMITS | {"no_bound": False}, search=True, price=2)


@pytest.mark.parametrize("changes", [{}, {"request_rate": 70, "input_len": 600, "output_len": 400}])
def test_given_pools_get_the_cheapest_sizes_of_an_exhaustive_grid(changes):
    workload = TIGHT | changes
    decision = perfmodel.plan(**workload | QUICK | POOLS).decision
    prefill, decode = size(decision)
    assert decision.gpus == prefill + 2 * decode > 3
    assert attained(workload, decision.options) == decision.attainment >= 0.99
    for other in product(range(1, decision.gpus), repeat=2):
        if other[0] + 2 * other[1] < decision.gpus:
            assert attained(workload, decision.options, *other) < 0.99, other


def test_a_count_that_the_user_gave_stays():
    pools = POOLS | {"decode": POOLS["decode"] | {"replicas": 5}}
    decision = perfmodel.plan(**TIGHT | QUICK | pools).decision
    prefill, decode = size(decision)
    assert decode == 5
    assert attained(TIGHT, decision.options) >= 0.99 > attained(TIGHT, decision.options, prefill - 1)


def test_a_search_finds_a_split_and_compare_repeats_both_sides(searched):
    decision = json.loads(json.dumps(searched.to_dict()))["decision"]
    assert (decision["split"]["wins"], decision["split"]["reason"]) == (True, "cheaper")
    assert decision["gpus"] == sum(pool["gpus"] for pool in decision["pools"].values())
    assert decision["rival"]["pools"] is None
    assert decision["floor_gpus"] <= decision["gpus"] < decision["rival"]["gpus"]
    low, high = decision["gpus_range"]
    # The range is open only if a lone decode, at the slow end of the error, is over the TPOT limit.
    decoding = open_servers(build_scenario(decision["options"]))[-1]
    slowest_s = decoding.table.step_s(1, TIGHT["input_len"]) * decision["uncertainty"]["model_factors"][1]
    assert low <= decision["gpus"] and (slowest_s > 0.015 if high is None else decision["gpus"] <= high)
    assert decision["cost_per_month"] == decision["gpus"] * 2 * 730
    for choice in (decision, decision["rival"]):
        assert attained(TIGHT, choice["options"]) == choice["attainment"] >= 0.99
    (entries,) = (dict(each.rows) for each in plan_summary(searched) if isinstance(each, Entries))
    assert entries["Split"].startswith(f"A split wins: it takes {decision['gpus']} GPUs")
    assert {"Prefill", "Decode"} <= entries.keys()


def test_a_split_that_was_found_has_the_error_of_a_split_that_was_given(searched):
    options = searched.decision.options
    given = perfmodel.plan(**TIGHT | QUICK | options).decision
    assert given.gpus == searched.decision.gpus
    assert given.uncertainty.model_factors == searched.decision.uncertainty.model_factors
    compared = perfmodel.compare(**TIGHT | options, no_bound=True)
    (interval,) = (line for line in compared.assumptions if "90% confidence" in line)
    assert interval in searched.assumptions


@pytest.mark.slow
def test_never_and_always_give_each_side_of_the_search(searched):
    never, always = (
        perfmodel.plan(**TIGHT | QUICK | LIMITS, search=True, split=when).decision
        for when in ("never", "always")
    )
    assert (never.pools, never.split, never.gpus) == (None, None, searched.decision.rival.gpus)
    assert always.pools and always.gpus == searched.decision.gpus
    with pytest.raises(perfmodel.InputError, match="--split never rules out --prefill"):
        perfmodel.plan(**TIGHT | QUICK | POOLS, split="never")


def test_one_pool_wins_a_tie():
    options = TIGHT | QUICK | {"request_rate": 10, "slo": "2s,30ms", "tp": 1, "chunk": 2048, "max_batch": 256}
    chosen, split = (
        perfmodel.plan(**options, search=True, split=when).decision for when in ("auto", "always")
    )
    assert split.pools and split.gpus == chosen.gpus
    assert (chosen.pools, chosen.split.wins) == (None, False)


@pytest.mark.slow
def test_each_pool_gets_the_margin_and_the_spares_and_deploy_has_them(tmp_path):
    options = TIGHT | QUICK | POOLS | {"duration": "12s"}
    decision = perfmodel.plan(**options, margin="50%", spares=1, price=3, out=tmp_path / "out").decision
    prefill, decode = (pool.total_replicas for pool in decision.pools.values())
    assert decision.total_gpus == prefill + 2 * decode > decision.gpus + 3
    assert decision.cost_per_month == decision.total_gpus * 3 * 730
    faster = TIGHT | {"request_rate": 45, "duration": "8s"}
    assert attained(faster, decision.options, prefill - 1, decode - 1) >= 0.99
    assert attained(faster, decision.options) < 0.99
    (found,) = perfmodel.compare(
        scenario=tmp_path / "out/deploy/scenario.toml", no_bound=True
    ).policies.values()
    assert found.attainment == decision.attainment
    assert f"{prefill} prefill and {decode} decode replicas" in (tmp_path / "out/report.md").read_text()


@pytest.mark.slow
def test_a_fleet_is_divided_as_well_as_by_any_other_sizes():
    workload = {key: TIGHT[key] for key in ("input_len", "output_len", "slo")} | {"duration": "20s"}
    found = perfmodel.capacity(**workload | POOLS, gpus=7)
    assert found.gpus_used == size(found)[0] + 2 * size(found)[1] == 7
    assert attained(workload, found.options) == found.attainment >= 0.99
    for prefill, decode in {(5, 1), (3, 2), (1, 3)} - {size(found)}:
        counts = {"prefill": prefill, "decode": decode}
        pools = {role: POOLS[role] | {"replicas": count} for role, count in counts.items()}
        assert perfmodel.capacity(**workload | pools, gpus=7).request_rate <= found.request_rate


def test_a_fleet_s_search_says_why_a_split_wins(tmp_path):
    workload = {key: TIGHT[key] for key in ("input_len", "output_len", "slo")} | {"duration": "20s"}
    found = perfmodel.capacity(**workload | LIMITS, gpus=5, search=True, out=tmp_path / "out")
    assert found.split.wins and found.pools and found.gpus_used <= 5
    assert found.rival.pools is None and found.rival.request_rate * 1.05 < found.request_rate
    for point in (found, found.rival):
        assert attained(workload, point.options) == point.attainment >= 0.99
    assert found.split.why in (tmp_path / "out/report.md").read_text()


def replica(gpus, hardware):
    """Only its size and its domain matter here."""
    server, _ = open_servers(build_scenario({"hardware": hardware, "model": "llama-3.1-8b"}))
    return server.deployment.model_copy(update={"tp": gpus})


def packings(gpus, domain, prefill, decode):
    """Every pair of counts that fits, domain by domain."""
    found = {(0, 0)}
    for room in np.diff([*range(0, gpus, domain), gpus]).tolist():
        here = [(p, d) for p in range(room // prefill + 1) for d in range((room - p * prefill) // decode + 1)]
        found = {(p + more_p, d + more_d) for p, d in found for more_p, more_d in here}
    return found


@pytest.mark.parametrize(
    ("hardware", "domain", "gpus", "prefill", "decode"),
    [
        ("gb200", 72, 72, 4, 16),
        ("gb200", 72, 144, 16, 32),
        ("gb200", 72, 160, 32, 4),
        ("gb200", 72, 100, 16, 16),
        ("h200", 8, 22, 4, 8),
        ("h200", 8, 13, 2, 1),
    ],
)
def test_no_replica_lies_across_two_domains(hardware, domain, gpus, prefill, decode):
    fitting = packings(gpus, domain, prefill, decode)
    sizes = set(map(tuple, split_sizes(gpus, replica(prefill, hardware), replica(decode, hardware)).tolist()))
    assert sizes <= fitting
    assert all(any(p <= most_p and d <= most_d for most_p, most_d in sizes) for p, d in fitting if p and d)
    assert most_replicas(gpus, replica(decode, hardware)) == max(d for _, d in fitting)


def test_pools_that_outgrow_the_domain_send_over_the_network():
    options = TIGHT | QUICK | POOLS | {"hardware": "h200", "model": "llama-3.1-8b"}
    small, large = (perfmodel.plan(**options, spares=spares).decision for spares in (0, 3))
    assert small.gpus <= 8 < large.total_gpus
    assert (small.link, small.total_link, large.total_link) == ("nvlink", "nvlink", "network")
    assert "an RDMA network between the pools" in set(large.needs) - set(small.needs)


def test_pools_that_the_fleet_cannot_hold_are_refused():
    with pytest.raises(perfmodel.InputError, match="--gpus 2 is too few: the two pools take at least 3"):
        perfmodel.capacity(input_len=2000, output_len=200, gpus=2, **POOLS)
