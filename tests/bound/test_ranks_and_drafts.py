"""The bound under attention DP and speculation, and with a state for each request."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from perfmodel.bound import OBJECTIVES, offered_work_s, replica_floor, solve_bound
from perfmodel.bound.alone import least_decode_s
from perfmodel.bound.coarsen import even_load
from perfmodel.bound.demand import trace_demand
from perfmodel.bound.ranks import concave_share, rank_share
from perfmodel.bound.steps import StepLimits, step_floor
from perfmodel.bound.usage import decode_steps, decode_usage
from perfmodel.portable.step_table import NO_CURVE, Curve
from tests.bound.brute_force import servable_by_ranks
from tests.bound.cases import (
    certify,
    changed,
    deployment,
    linear_table,
    make_case,
    make_trace,
    ragged_table,
    with_states,
)
from tests.bound.test_steps import random_step
from tests.bound.test_validity import best_share

SEEDS = range(36)


@cache
def tiny(seed):
    """In turn with two ranks, with drafts, and with both."""
    rng = np.random.default_rng(seed)
    dp, drafts = [(2, 0), (1, 1), (2, 1)][seed % 3]
    count = 2 + dp
    prompts = ["".join(rng.choice(list("abc"), rng.integers(1, 4 - dp))) for _ in range(count)]
    table = ragged_table(rng, range(5), range(21)) if seed % 4 else linear_table(1, 1, 0.25)
    if dp > 1:
        table = replace(table, experts=ragged_table(rng, range(9), range(2)).tokens)
    step_s = table.step_s(chunks=[(dp, 0)])
    arrival_s = np.sort(np.append(np.zeros(count - 1), rng.integers(step_s) * rng.integers(2)))
    outputs = rng.integers(1, 5 - dp + drafts * (3 - dp), count)
    trace = make_trace(arrival_s, list(map(len, prompts)), outputs, prompts)
    limits = deployment(chunk=int(rng.integers(1, 4 - dp)) + drafts, max_batch=int(rng.integers(1, 4 - dp)))
    accept = 1 + drafts * float(rng.choice([0.25, 0.5, 0.75, 1]))
    limits = changed(limits, dp=dp, draft_tokens=drafts, accept=accept)
    limits_s = np.ceil(step_s * rng.uniform(0.8, [[2.2 - dp / 2], [1.2]], (2, count))) / [[1], [accept]]
    case = make_case(trace, limits, table, *limits_s)
    return case, servable_by_ranks(case, prompts)


def test_the_bound_is_never_below_the_best_schedule():
    binding = set()
    for seed in SEEDS:
        (case, sets), objective = tiny(seed), OBJECTIVES[seed % 2]
        bound, best = solve_bound(*case, 1, objective), best_share(case, sets, objective)
        assert best <= bound.share <= bound.feasible_alone_share, seed
        assert frozenset().union(*sets) <= set(trace_demand(*case).feasible), seed
        binding |= {seed % 3} if bound.binding else set()
    assert binding == {0, 1, 2}


@pytest.mark.parametrize(("dp", "accept", "outputs"), [(2, 1, 3), (1, 1.5, 6), (2, 1.5, 3), (2, 2, 5)])
def test_a_schedule_that_wastes_nothing_is_charged_its_time_exactly(dp, accept, outputs):
    """One request on each rank, in full steps, with as few decodes as the search can find."""
    table = replace(linear_table(1, 0.5), experts=Curve(np.array([0.0, 1]), np.array([0, 0.25])))
    limits = changed(deployment(chunk=2, max_batch=1), dp=dp, draft_tokens=1, accept=accept)
    trace, prompts, step_s = make_trace(np.zeros(dp), 2, outputs), ["aa", "bb"], 2 + dp / 2

    def all_served(decodes):
        case = make_case(trace, limits, table, step_s, (decodes + 0.01) * step_s / (outputs - 1))
        return max(map(len, servable_by_ranks(case, prompts))) == dp

    decodes = next(filter(all_served, range(1, outputs)))
    assert offered_work_s(trace, limits, table) == pytest.approx((1 + decodes) * step_s, rel=1e-4)


def test_random_prices_are_valid():
    rng = np.random.default_rng(0)
    for seed in SEEDS:
        case, sets = tiny(seed)
        demand = trace_demand(*case)
        events_s, cards = even_load(demand).edges_s, demand.floor.cards
        for _ in range(10):
            edges_s = np.unique(np.append(0, rng.choice(np.append(events_s, rng.uniform(0, 30, 2)), 8)))
            prices = cards[:, rng.integers(cards.shape[1], size=len(edges_s) - 1)] * rng.lognormal(-3, 1)
            certificate = certify(demand, np.full(len(demand.feasible), 1 / len(case.trace)), edges_s, prices)
            assert certificate.share(1) >= best_share(case, sets, "requests"), seed


@pytest.mark.parametrize("seed", range(8))
def test_no_joint_step_undercuts_a_card(seed):
    rng = np.random.default_rng(seed)
    own = ragged_table(rng, [0, 1, 7, 40, 150, 300, 700], [0, 10, 100, 3000])
    experts = ragged_table(rng, [0, 1, 9, 50, 333, 2000], [0, 1]).tokens
    ranks, width, state = 1 + seed % 4, int(rng.integers(1, 5)), int(rng.choice([0, 9]))
    seats = int(rng.choice([5, 64, 400]))
    limits = StepLimits(
        seats * width + int(rng.choice([0, 3, 900])), seats, 4000, 500, 600, width, 1.0, state
    )
    table = rank_share(replace(own, experts=experts), ranks, limits.chunk, rng.uniform(1, limits.chunk))
    floor, ratios = step_floor(table, limits, 250), []
    for _ in range(300):
        steps = [random_step(rng, own, limits) for _ in range(rng.integers(1, ranks + 1))]
        steps = steps[:1] * ranks if rng.random() < 0.5 else steps
        usage, own_s = np.sum([used for used, _ in steps], axis=0), max(seconds for _, seconds in steps)
        ratios.append(floor.work_s(usage) / (own_s + experts(usage[0] + width * usage[2])))
    assert 0.8 < max(ratios) <= 1 + 1e-9


def test_a_rank_is_charged_all_of_its_share_of_the_usual_step():
    # Reading the weights, a plateau, and then the arithmetic.
    experts = Curve(np.array([0.0, 1, 64, 1000, 8000]), np.array([0.0, 1, 10, 10, 80]))
    for usual_tokens in (16, 125, 600, 1000):
        share = concave_share(experts, 8, 1000, usual_tokens)
        tokens = np.arange(8001) / 8
        assert np.all(share(tokens) <= experts(8 * tokens) * (1 + 1e-12))
        assert np.all(np.diff(share(tokens), 2) <= 1e-12)
        assert share(usual_tokens) == pytest.approx(experts(8 * usual_tokens), rel=0.01)
    assert concave_share(NO_CURVE, 8, 1000, 5)(7) == 0


def interrupted_contexts(rng, accept, input_tokens, output_tokens):
    """What each decode reads, if its request often rejoins the sequence at some other point."""
    contexts, end, carried, joined = [input_tokens], input_tokens + output_tokens - 1, 0.0, 0.0
    while contexts[-1] < end:
        if len(contexts) == 1 or rng.random() < 0.3:
            contexts[-1] -= joined > carried
            joined = carried = rng.integers(8) / 8
        gain, carried = divmod(carried + accept, 1)
        contexts.append(contexts[-1] + int(gain))
    return np.array(contexts[:-1])


@pytest.mark.parametrize("accept", [1.125, 1.5, 2, 2.875, 4])
def test_no_way_through_the_sequence_costs_less_than_is_charged(accept):
    rng = np.random.default_rng(0)
    table = ragged_table(rng, [0, 1, 3, 8], [0, 5, 12, 20, 60])
    floor, spare_steps = step_floor(table, StepLimits(16, 4, 1000, 30, 100, 4, accept), 15), []
    step_s = np.array([table.step_s(1, context, draft_tokens=3) for context in range(100)])
    for _ in range(200):
        inputs, outputs = rng.integers(1, 30, 1), rng.integers(2, 70, 1)
        contexts = interrupted_contexts(rng, accept, inputs[0], outputs[0])
        count, context, _ = decode_usage(floor.limits, *decode_steps(floor.limits, inputs, outputs), 0)
        assert context <= contexts.sum()
        alone_s = step_s[contexts].sum()
        assert (len(contexts) > 5) * alone_s / 2 <= least_decode_s(floor, inputs, outputs) <= alone_s + 1e-9
        spare_steps.append(len(contexts) - count[0])
    assert min(spare_steps) == 0


def test_offered_work_and_the_floor_are_the_arithmetic_of_full_joint_steps():
    trace = make_trace(np.arange(12_000) / 400, 300, 101)
    table = replace(linear_table(0.01, 1e-4), experts=Curve(np.array([0.0, 1]), np.array([0, 2e-5])))
    limits = changed(deployment(chunk=400, max_batch=100), dp=4, draft_tokens=3, accept=2.5)
    # Each request has 40 decodes of 4 tokens, and a full step takes 1,600 tokens in 82 ms.
    work_s = 12_000 * (300 + 40 * 4) / 1600 * 0.082
    assert offered_work_s(trace, limits, table) == pytest.approx(work_s, rel=1e-4)
    case = make_case(trace, limits, table, 0.1, 0.01)
    assert replica_floor(*case, 1.0) == np.ceil(work_s / 31.1) == np.ceil(work_s / 30)


@pytest.mark.parametrize(("kv_tokens", "served"), [(4, 1), (8, 2), (12, 3)])
def test_states_limit_the_batch(kv_tokens, served):
    limits = with_states(deployment(chunk=4, kv_tokens=kv_tokens))
    assert limits.window_blocks == 2
    # A request's one decode holds 4 tokens: its state, its prompt and the token that it adds.
    case = make_case(make_trace(np.zeros(3), 1, 2), limits, linear_table(step_s=1), 1, 1)
    assert (
        served == max(map(len, servable_by_ranks(case, ["a", "b", "c"]))) <= 3 * solve_bound(*case, 1).share
    )
    # With two decodes it owns 1 token and then 2, and its state both times.
    trace, roomy = make_trace(np.arange(900), 1, 3), changed(limits, kv_tokens=10 * kv_tokens, chunk=10**4)
    steps = 900 * (1 + 2 + 2 * 2) / roomy.kv_tokens
    assert offered_work_s(trace, roomy, linear_table(step_s=1)) == pytest.approx(steps, rel=0.03)
