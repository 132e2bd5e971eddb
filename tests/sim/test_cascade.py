"""Looser limits must not make `cascade` worse."""

from dataclasses import replace

import numpy as np
import pytest

import perfmodel
from perfmodel.portable.step_table import Surface
from tests.bound.cases import linear_table, make_trace
from tests.sim.scenarios import plain


def met(case):
    return case.run("cascade").ttft_s <= case.ttft_limit_s


def without_reserve(trace, table, limit_s, **limits):
    return replace(plain(trace, table, limit_s, **limits), tier2_share=0.0, log_latency=-1.0)


@pytest.mark.parametrize("limit_s", [12, 24, 36])
def test_a_long_prompt_does_not_displace_many_short_ones(limit_s):
    """The long one takes 10 s and each short one 1 s. The short ones alone fit, with 2 s to spare."""
    trace = make_trace(0, [40] + [4] * (limit_s - 2), 1)
    case = without_reserve(trace, linear_table(step_s=1), limit_s, chunk=4)
    assert met(case).tolist() == [False] + [True] * (limit_s - 2)


def test_a_long_prompt_keeps_its_place_if_all_can_be_served_in_time():
    case = without_reserve(make_trace(0, [4, 4, 40], 1), linear_table(step_s=1), 13, chunk=4)
    assert case.run("cascade").ttft_s.tolist() == [11, 12, 10]


def test_where_seats_are_short_the_costliest_prompts_still_give_way():
    """With one seat, a short request takes 5 s and a long one 12 s. One of each comes every 8 s."""
    trace = make_trace(np.arange(400) * 4, [4, 32] * 200, 5)
    for limit_s in (40, 80, 160):
        case = without_reserve(trace, linear_table(step_s=1), limit_s, chunk=4, max_batch=1)
        assert met(case)[::2].mean() > 0.95


@pytest.mark.parametrize("share", [0.05, 0.25])
def test_tier_2_takes_its_share_of_the_time_where_a_small_chunk_costs_as_much_as_a_full_one(share):
    """A step takes 1 s, and 3 s more for a chunk that continues a prompt. Only the late one is that long."""
    knots = np.array([0.0, 1.0, 2.0])
    table = replace(
        linear_table(step_s=1), prefill=Surface(knots, knots, 3.0 * np.outer(knots > 0, knots > 0))
    )
    trace = make_trace([0] + [1] * 600, [100_000] + [100] * 600, 1)
    case = plain(trace, table, np.array([0.0] + [np.inf] * 600), chunk=100)
    tier_1_s = replace(case, tier2_share=share).run("cascade").ttft_s[1:].max()
    assert 1 - 600 / tier_1_s == pytest.approx(share, abs=0.01)


@pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")
@pytest.mark.parametrize("load", [1.6, 2.5])
def test_on_a_real_trace_attainment_rises_with_the_limit(shared_data, tmp_path, load):
    lines = (shared_data / "traces" / "mooncake_conversation.jsonl").read_text().splitlines()
    path = tmp_path / "first.jsonl"
    path.write_text("\n".join(lines[:4000]))
    study = {"trace": path, "replicas": 2, "load": load, "policy": "cascade", "no_bound": True}
    found = [perfmodel.compare(**study, slo=f"{limit}s,50ms").policies["cascade"] for limit in (5, 10, 20)]
    attainment = [each.attainment for each in found]
    assert attainment[0] > 0.75
    assert np.all(np.diff(attainment) > -0.01)
