"""What `priced` promises, beyond the contract of every policy."""

import math
from dataclasses import replace

import numpy as np
import pytest

import perfmodel
from perfmodel.policy import state_of
from perfmodel.sim.policies.priced import Pricing
from perfmodel.study.metrics import jain_index
from tests.bound.cases import linear_table, make_trace
from tests.sim.scenarios import (
    PRICED_MIGRATING,
    migrating,
    plain,
    reference_rows,
    rows,
    scenario,
    tiered,
    with_classes,
)

TABLE = linear_table(step_s=0.01, token_s=1e-4)
OPEN_LOOPS = [case for seed in range(200, 212) for case in (scenario(seed), tiered(seed)) if not case.clients]


def two_classes(inputs, outputs, gap_s, count=3000, values=(1.0,), **tuning):
    """Poisson arrivals on one replica, whose full step takes 61 ms for 512 tokens. The TTFT limit is 2 s."""
    rng = np.random.default_rng(0)
    arrival_s, kind = rng.exponential(gap_s, count).cumsum(), rng.integers(2, size=count)
    trace = make_trace(arrival_s - arrival_s[0], np.take(inputs, kind), np.take(outputs, kind))
    return replace(plain(with_classes(trace, kind), TABLE, 2.0), class_values=values, tuning=tuning)


def attainments(case, groups=None):
    """By class, unless other groups are given."""
    outcome, groups = case.run("priced"), case.trace.class_index if groups is None else groups
    assert outcome.completed.all()
    met = outcome.ttft_s <= case.ttft_limit_s
    return np.array([met[groups == group].mean() for group in np.unique(groups)])


def final_state(case):
    states = []
    outcome = case.run("priced", watch=states.append, events_per_call=1)
    return outcome, states[-1]


def test_the_price_and_every_decision_match_the_reference_over_several_length_bins():
    edges, prices = (2, 4, 8, 16, 32), []
    for case in (replace(each, trace=each.trace.sped_up(4)) for each in OPEN_LOOPS[:6]):
        case = replace(case, tuning=case.tuning | {"first_bin_tokens": edges[0]})
        (outcome, sim), cluster = final_state(case), case.run_reference("priced", length_edges=edges)
        np.testing.assert_allclose(rows(outcome), reference_rows(cluster), 0, 1e-7)
        prices.append(state_of(sim, Pricing).price)
        assert prices[-1] == pytest.approx(cluster.policy.price, rel=1e-9)
    assert np.count_nonzero(prices) >= 4


def test_it_matches_the_reference_when_requests_migrate():
    moves = 0
    for case in map(migrating, range(8)):
        outcome = case.run(PRICED_MIGRATING)
        np.testing.assert_allclose(
            rows(outcome), reference_rows(case.run_reference(PRICED_MIGRATING)), 0, 1e-7
        )
        moves += outcome.migrations.sum()
    assert moves > 20


def history(case, until_s):
    """Up to a time: each request's replica and the times of its first and last tokens, as made."""
    outcome = case.run("priced")
    times_s = outcome.arrival_s + np.array([outcome.ttft_s, outcome.e2e_s]) - outcome.host_s
    replicas = np.where(case.trace.arrival_s < until_s, outcome.replica, -1)
    return replicas, *np.where(times_s < until_s, times_s, math.inf)


def cases_and_midpoints():
    cases = [*OPEN_LOOPS, two_classes([900, 1000], [4, 40], 0.08, counts_tokens=True)]
    return [(case, case.trace.arrival_s[len(case.trace) // 2] + 1e-3) for case in cases]


def test_later_arrivals_change_no_earlier_decision():
    for case, now_s in cases_and_midpoints():
        trace, later = case.trace, case.trace.arrival_s > now_s
        changes = {"arrival_s": 7, "input_tokens": 3, "output_tokens": 5}
        trace = replace(
            trace, **{name: getattr(trace, name) + more * later for name, more in changes.items()}
        )
        other = replace(case, trace=trace, ttft_limit_s=np.where(later, 1.0, case.ttft_limit_s))
        np.testing.assert_array_equal(history(other, now_s), history(case, now_s))
        assert not np.array_equal(history(other, math.inf), history(case, math.inf))


def test_the_output_of_an_unfinished_request_changes_no_earlier_decision():
    lengthened = 0
    for case, now_s in cases_and_midpoints():
        trace, past = case.trace, history(case, now_s)
        # The engine rejects on arrival what could never fit, so stay within that.
        room = np.clip(case.deployment.longest_request - trace.input_tokens - trace.output_tokens, 0, 500)
        more = room * np.isinf(past[2]) * (trace.arrival_s < now_s)
        other = replace(case, trace=replace(trace, output_tokens=trace.output_tokens + more))
        np.testing.assert_array_equal(history(other, now_s), past)
        lengthened += np.count_nonzero(more)
    assert lengthened > 100


@pytest.mark.parametrize(("counts_tokens", "favoured"), [(False, 0), (True, 1)])
def test_it_follows_the_objective(counts_tokens, favoured):
    # Class 1 takes about twice the work, for twenty times the tokens. The load is about 1.3.
    shares = attainments(two_classes([600, 1200], [2, 40], 0.085, counts_tokens=counts_tokens))
    assert shares[favoured] > 0.95 and shares[1 - favoured] < 0.7


@pytest.mark.parametrize(("values", "favoured"), [((4, 1), 0), ((1, 4), 1), ((0, 1), 1)])
def test_it_follows_values(values, favoured):
    shares = attainments(two_classes([900, 900], [8, 8], 0.085, values=values))
    assert shares[favoured] > 0.95 and shares[1 - favoured] < 0.7


@pytest.mark.parametrize(("outputs", "favoured"), [((40, 4), 0), ((4, 40), 1)])
def test_it_learns_which_class_writes_more_from_prompts_that_look_alike(outputs, favoured):
    shares = attainments(two_classes([900, 900], outputs, 0.085, counts_tokens=True))
    assert shares[favoured] > 0.95 and shares[1 - favoured] < 0.7


@pytest.mark.parametrize("by", ["class", "length"])
def test_protection_raises_the_worst_group(by):
    unlike = {"inputs": [900, 900], "values": (4, 1)} if by == "class" else {"inputs": [700, 1100]}
    case = two_classes(outputs=[8, 8], gap_s=0.075, **unlike)
    groups = case.trace.class_index
    if by == "length":
        case = replace(case, trace=with_classes(case.trace, 0 * groups))
    free, protected = (attainments(replace(case, tuning={"protected_share": x}), groups) for x in (0.0, 0.6))
    assert free.min() < 0.55 and protected.min() == pytest.approx(0.6, abs=0.03)
    assert jain_index(protected) > jain_index(free)


@pytest.mark.filterwarnings("ignore:Prefill attention was measured")
def test_the_options_reach_the_policy_and_protection_raises_both_jain_indices_on_mixed():
    def run(**options):
        given = {"duration": "10m", "replicas": 2, "offered_load": 1.25, "slo": "paper", "no_bound": True}
        return perfmodel.compare(policy="priced", **given, **options).policies["priced"]

    usual, by_tokens, protected, valued = (
        run(),
        run(objective="tokens"),
        run(protect=0.8),
        run(value="coder=50"),
    )
    assert by_tokens.token_attainment > usual.token_attainment and by_tokens.attainment < usual.attainment
    assert valued.classes["coder"].attainment > usual.classes["coder"].attainment
    assert protected.jain_length > usual.jain_length and protected.jain_class > usual.jain_class


@pytest.mark.parametrize("limit_s", [-1, 0, 1e-3, math.inf])
def test_on_a_lightly_loaded_replica_no_limit_makes_a_request_wait_long(limit_s):
    case = two_classes([600, 1200], [2, 40], 2, count=200)
    case = replace(case, ttft_limit_s=np.full(200, float(limit_s)), class_tpot_limits_s=(limit_s,))
    np.testing.assert_allclose(case.run("priced").ttft_s, case.run("fcfs").ttft_s)


def test_late_requests_do_not_starve_under_a_steady_load_within_capacity():
    # Each holds a seat for 12 s, so 12 of the 16 are always taken.
    limits_s = np.where(np.arange(400) % 50 == 25, -1, 10)
    case = plain(make_trace(np.arange(400), 8, 12), linear_table(step_s=1), limits_s, max_batch=16)
    assert case.run("priced").ttft_s.max() == 1


@pytest.mark.parametrize("limit_s", [-math.inf, -1, 0, math.inf])
def test_nothing_is_dropped_whatever_the_limits_and_values(limit_s):
    for case in OPEN_LOOPS:
        limits_s = np.where(np.arange(len(case.trace)) % 2, limit_s, case.ttft_limit_s)
        odd = replace(case, ttft_limit_s=limits_s, class_tpot_limits_s=(limit_s, 1), class_values=(0, 1e300))
        fits = case.trace.input_tokens + case.trace.output_tokens <= case.deployment.longest_request
        assert odd.run("priced").completed.tolist() == fits.tolist()


def test_a_class_for_each_request_still_favours_short_prompts():
    case = two_classes([600, 1200], [8, 8], 0.085)
    apart = replace(case, trace=with_classes(case.trace, np.arange(len(case.trace))))
    short, long = attainments(apart, case.trace.class_index)
    assert short > 0.95 and 0.3 < long < 0.7


@pytest.mark.parametrize("other", ["fcfs", "cascade", "llumnix", "orca"])
@pytest.mark.parametrize("part", ["order", "batch", "victim", "restore", "migrate"])
def test_its_parts_compose_with_those_of_others(part, other):
    for case in map(migrating, range(4)):
        fits = case.trace.input_tokens + case.trace.output_tokens <= case.deployment.longest_request
        for name in (f"priced+{part}={other}", f"{other}+{part}=priced"):
            fluid, exact = case.run(name), case.run(name, exact=True)
            assert fluid.completed.tolist() == fits.tolist()
            np.testing.assert_allclose(rows(fluid), rows(exact), 0, 1e-7)
