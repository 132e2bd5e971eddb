"""Stores out of HBM, on runs whose results follow from arithmetic."""

import numpy as np
import pytest

from tests.bound.cases import linear_table, make_trace
from tests.sim.scenarios import plain, private, with_tiers

PROMPTS, TOKENS, HBM = 12, 10, 40


def burst(store_token_s, dram_blocks=1000, gap_s=0):
    """Unrelated prompts that each fill one step, at a second for each token."""
    trace = make_trace(gap_s * np.arange(PROMPTS), TOKENS, 1)
    case = plain(trace, linear_table(token_s=1), kv_tokens=HBM, chunk=TOKENS)
    return with_tiers(case, dram_blocks, 0, host=(0, store_token_s))


@pytest.mark.parametrize("case", [burst(0.5), burst(1), burst(3, dram_blocks=0)])
def test_stores_that_keep_up_delay_nothing(case):
    assert case.run("fcfs").ttft_s == pytest.approx(TOKENS * np.arange(1, PROMPTS + 1))


@pytest.mark.parametrize("case", [burst(3), private(burst(3))], ids=["shared", "private"])
def test_a_slow_link_sets_the_pace_once_hbm_is_full_of_unstored_kv(case):
    # The link is busy from the first step's end. Step n needs all but the last 40 of n steps' tokens gone.
    steps = np.arange(1, PROMPTS + 1)
    starts_s = np.maximum(TOKENS * (steps - 1), TOKENS + 3 * (TOKENS * steps - HBM))
    assert case.run("fcfs").ttft_s == pytest.approx(starts_s + TOKENS)


def test_a_slow_link_catches_up_between_prompts():
    assert burst(3, gap_s=3 * TOKENS).run("fcfs").ttft_s == pytest.approx(TOKENS)
