"""The bound and the floor of a split cluster against arithmetic."""

from dataclasses import replace

import numpy as np
import pytest

from perfmodel.bound import SplitSize, offered_work_s, replica_floor, solve_bound, split_floor
from perfmodel.bound.split import Split
from perfmodel.errors import InputError
from tests.bound.cases import changed, deployment, linear_table, make_case, make_trace, split_case


def stream(prefill_s=1e-3, decode_s=1e-3, ports_s=(1e-3, 1e-3), decode_tp=4):
    """100 requests a second. Each takes these times of a prefill replica, a decode replica and two ports."""
    trace = make_trace(np.arange(10_000) / 100, 1000, 11)
    case = make_case(trace, deployment(), linear_table(token_s=prefill_s / 1000), 0.5, 0.05)
    decode = deployment(tp=decode_tp), linear_table(token_s=decode_s / 10)
    return split_case(case, *decode, 1000 / np.array(ports_s), replicas=3)


@pytest.mark.parametrize(
    ("pool", "resource", "costs", "units"),
    [
        ("prefill", "replica time", {"prefill_s": 0.04}, 2),
        ("decode", "replica time", {"decode_s": 0.06}, 3),
        ("link", "KV link", {"ports_s": (0.04, 1e-3)}, 50 * 1000 * 131_072 / 1e9),
        ("link", "KV link", {"ports_s": (1e-3, 0.06)}, 50 * 1000 * 131_072 / 1e9),
    ],
)
def test_a_steady_stream_at_twice_what_one_part_can_take(pool, resource, costs, units):
    case, decode = stream(**costs)
    bound = solve_bound(*case, 2, decode=decode)
    assert 0.5 <= bound.share == bound.certificate.share(2) <= 0.52
    first = bound.binding[0]
    assert (bound.binding_pool, first.pool, first.resource) == (pool, pool, resource)
    assert first.share > 0.99 and sum(each.share for each in bound.binding) == pytest.approx(1)
    assert first.worth == pytest.approx(0.5 / units, rel=0.1)
    assert [each for each in bound.binding if each.periods_s] == [first]


def test_the_pools_are_priced_together():
    # In about 100 s: 100 requests of 2 s in prefill, and 100 of 2 s in decode. Each pool alone rules out 50.
    trace = make_trace(0, [2000, 1] * 100, [1, 3] * 100)
    case = make_case(trace, deployment(), linear_table(token_s=1e-3), [100, 98] * 100, 1)
    case, decode = split_case(case, deployment(), linear_table(token_s=1), 1e9)
    bound = solve_bound(*case, 1, decode=decode)
    assert bound.share == pytest.approx(0.5, abs=0.005)
    assert {each.pool: round(each.share, 1) for each in bound.binding[:2]} == {"prefill": 0.5, "decode": 0.5}


def test_a_transfer_counts_towards_ttft_unless_the_first_token_is_the_last():
    # One second of prefill, and two and a millisecond of transfer. The last is too long for the decode pool.
    trace = make_trace([0, 10, 20, 30, 40], 100, [2, 2, 1, 3, 30])
    case = make_case(trace, deployment(), linear_table(1), [3.001, 3, 1, 9, 9], [0.5, 9, 0, 0.49, 9])
    case, decode = split_case(case, deployment(kv_tokens=120), linear_table(0.5), (50, 1000))
    split = Split.of(*case, decode)
    assert split.demand(split.link(1, 1), 1, 1).feasible.tolist() == [0, 2]
    assert solve_bound(*case, 1, decode=decode).binding_pool is None
    assert split_floor(*case, decode, 0.4) == SplitSize(1, 1, 8)
    assert split_floor(*case, decode, 0.41) is None


@pytest.mark.parametrize(("is_cached", "tokens"), [(True, [4, 1, 1, 0]), (False, [4, 4, 4, 3])])
def test_only_a_decode_pool_with_a_prefix_cache_is_spared_shared_tokens(is_cached, tokens):
    prompts = ["aaax", "aaay", "aaaz", "aaa"]
    case = make_case(
        make_trace([0, 10, 20, 30], [4, 4, 4, 3], 2, prompts), deployment(), linear_table(1), 9, 9
    )
    case, decode = split_case(case, deployment(prefix_caching=is_cached), linear_table(1), 1)
    split = Split.of(*case, decode)
    sent = split.demand(split.link(1, 1), 1, 1).claims[1].amounts[0]
    assert (sent / decode.deployment.kv_bytes_per_token).tolist() == tokens


def test_each_pool_has_its_own_work_and_floor():
    case, decode = stream(prefill_s=0.045, decode_s=0.065)
    decoding = case._replace(deployment=decode.deployment, table=decode.table)
    assert offered_work_s(*case[:3], "prefill") == pytest.approx(450, rel=1e-4)
    assert offered_work_s(*decoding[:3], "decode") == pytest.approx(650, rel=1e-4)
    assert replica_floor(*case, 0.99, role="prefill") == 5
    assert replica_floor(*decoding, 0.99, role="decode") == 7
    assert split_floor(*case, decode, 0.99) == SplitSize(5, 7, 48)


def test_the_floor_in_gpus_pays_for_the_ports_of_both_pools():
    case, decode = stream(ports_s=(0.045, 0.025), decode_tp=8)
    assert split_floor(*case, decode, 0.99) == SplitSize(1, 1, 5 * 4 + 3 * 8)


@pytest.mark.parametrize(("domain", "network", "gpus"), [(24, True, 24), (23, True, 72), (23, False, None)])
def test_a_cluster_that_outgrows_its_nvlink_domain_gets_the_networks_floor(domain, network, gpus):
    case, decode = stream(prefill_s=0.045, ports_s=(0.085, 0.085))
    links = {"nvlink_gpus": domain} | ({} if network else {"network_gb_per_s": None})
    hardware = changed(case.deployment.hardware, **links)
    case = case._replace(deployment=changed(case.deployment, hardware=hardware))
    decode = replace(decode, deployment=changed(decode.deployment, hardware=hardware))
    assert split_floor(*case, decode, 0.99) == (gpus and SplitSize(5, 1, gpus))


def test_an_empty_decode_pool_is_refused():
    case, decode = stream()
    with pytest.raises(InputError, match="at least 1, not 0"):
        solve_bound(*case, 1, decode=replace(decode, replicas=0))
