"""Sharing, against a comparison of every pair of prompts."""

import numpy as np
import pytest

from perfmodel.bound.sharing import borrowed_tokens, possible_hit_tokens, tree_levels
from perfmodel.bound.usage import trace_usage
from tests.bound.cases import common_tokens, deployment, make_trace


@pytest.mark.parametrize("seed", range(10))
def test_hits_and_borrowed_blocks(seed):
    rng = np.random.default_rng(seed)
    block = int(rng.integers(1, 4))
    prompts = ["".join(rng.choice(["a", "b"], rng.integers(1, 14), p=[0.8, 0.2])) for _ in range(50)]
    arrival_s = np.sort(rng.integers(0, 100, 50))
    deadline_s = arrival_s + rng.choice([0, 3, 20, np.inf], 50, p=[0.3, 0.4, 0.25, 0.05])
    trace = make_trace(arrival_s, [len(prompt) for prompt in prompts], 2, prompts)
    usage = trace_usage(trace, deployment(block_size=block))
    levels = tree_levels(usage.tree)

    common = np.array([[common_tokens(a, b) // block * block for a in prompts] for b in prompts])
    np.fill_diagonal(common, 0)
    in_time = arrival_s[None, :] <= deadline_s[:, None]
    hits = np.minimum((common * in_time).max(axis=1), (trace.input_tokens - 1) // block * block)
    assert possible_hit_tokens(usage, levels, deadline_s).tolist() == hits.tolist()
    assert borrowed_tokens(usage, levels, deadline_s).tolist() == np.tril(common * in_time.T).max(1).tolist()
