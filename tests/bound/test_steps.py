"""The under-estimate, and the rate card that it gives."""

from dataclasses import astuple, replace

import numpy as np
import pytest

from perfmodel.bound import offered_work_s, rate_card
from perfmodel.bound.alone import least_decode_s, least_prefill_s
from perfmodel.bound.steps import StepLimits, step_floor
from perfmodel.latency import fit_step_model
from tests.bound.cases import deployment, linear_table, make_trace, ragged_table


def random_step(rng, table, limits):
    """The usage and the seconds of a feasible step, often one at a limit."""

    def up_to(low, high):
        return int(rng.choice([low, high, rng.integers(low, high + 1)]))

    decodes = up_to(0, limits.most_requests)
    context = up_to(decodes, decodes * limits.longest_context)
    budget, states = limits.chunk - decodes * limits.decode_tokens, decodes * limits.state_tokens
    room, chunks = budget, []
    for _ in range(up_to(0 if decodes else 1, min(limits.seats - decodes, 8))):
        if room:
            tokens = up_to(1, min(room, limits.longest_prompt))
            chunks.append((tokens, up_to(0, limits.longest_prompt - tokens)))
            room -= tokens
    area = sum(tokens * (cached + tokens / 2) for tokens, cached in chunks)
    usage = [budget - room, area, decodes, context, min(context + states, limits.kv_tokens)]
    return usage, table.step_s(decodes, context, chunks, limits.decode_tokens - 1)


def floor_over_table(rng, table, limits):
    usage, seconds = zip(*(random_step(rng, table, limits) for _ in range(600)), strict=True)
    floor = step_floor(table, limits, limits.longest_prompt / 2)
    return floor.work_s(np.transpose(usage)) / seconds


@pytest.mark.parametrize("seed", range(12))
def test_no_feasible_step_undercuts_a_card(seed):
    rng = np.random.default_rng(seed)
    table = ragged_table(rng, [0, 1, 7, 40, 150, 300], [0, 10, 100, 3000])
    seats = int(rng.choice([1, 5, 64, 700]))
    limits = StepLimits(seats + int(rng.choice([0, 3, 900])), seats, 4000, int(rng.choice([4, 4000])), 4000)
    assert 0.9 < floor_over_table(rng, table, limits).max() <= 1 + 1e-9


def test_the_cards_of_a_fitted_table_are_valid_and_close():
    limits = StepLimits(512, 128, 3_000_000, 30_000, 40_000)
    ratio = floor_over_table(np.random.default_rng(0), fit_step_model(deployment()).table, limits)
    assert ratio.max() <= 1 + 1e-9
    assert np.median(ratio) > 0.85


@pytest.mark.parametrize("seed", range(6))
def test_latencies_alone_against_every_chunking(seed):
    table = ragged_table(np.random.default_rng(seed), [0, 1, 3, 8], [0, 5, 12, 20])
    floor = step_floor(table, StepLimits(10, 4, 100, 30, 58), 15)
    best_s = [0.0]
    for start in reversed(range(30)):
        sizes = range(1, min(10, 30 - start) + 1)
        best_s.insert(0, min(table.step_s(chunks=[(size, start)]) + best_s[size - 1] for size in sizes))
    assert (least_prefill_s(floor, np.arange(30), np.full(30, 30)) <= np.add(best_s[:-1], 1e-9)).all()

    decode_s = np.cumsum([0] + [table.step_s(1, context) for context in range(7, 36)])
    assert least_decode_s(floor, np.full(30, 7), np.arange(1, 31)) == pytest.approx(decode_s)


def test_offered_work_is_the_arithmetic_of_full_steps():
    trace = make_trace(np.arange(10), 300, 101)
    table, limits = linear_table(0.01, 1e-4, 1e-7), deployment(chunk=200, max_batch=100)
    context = sum(range(300, 400))
    expected_s = 10 * (400 / 200 * 0.01 + 400 * 1e-4 + context * 1e-7)
    assert offered_work_s(trace, limits, table) == pytest.approx(expected_s, rel=1e-4)

    usage = 10 * np.array([300, 300**2 / 2, 100, context, context])
    assert astuple(rate_card(trace, limits, table)) @ usage == pytest.approx(expected_s, rel=1e-4)
    faster = replace(trace, arrival_s=trace.arrival_s / 7)
    assert offered_work_s(faster, limits, table) == offered_work_s(trace, limits, table)


@pytest.mark.parametrize(
    ("limits", "tokens"),
    [
        ({}, 6 + 2 + 4),
        ({"block_size": 3}, 6 + 3 + 5),
        ({"prefix_caching": False}, 6 + 6 + 8),
        ({"max_model_len": 7}, 6 + 2),
        ({"max_model_len": 2}, 0),
    ],
)
def test_offered_work_counts_shared_blocks_once_and_rejected_requests_never(limits, tokens):
    trace = make_trace([0, 1, 2], [6, 6, 8], 1, ["aaaaxx", "aaaayy", "aaaazzzz"])
    assert offered_work_s(trace, deployment(**limits), linear_table(token_s=1)) == pytest.approx(tokens, 1e-4)
