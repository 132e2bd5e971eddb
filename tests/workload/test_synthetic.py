import numpy as np
import pytest

from perfmodel.errors import InputError
from perfmodel.workload import describe_trace, load_trace, poisson_trace, synthetic_trace, trace_names
from tests.workload.oracle import requests

# Cascade's Table II: requests, then p50, p95 and p99 of input and of output.
TABLE_II = {
    "chatbot": (43058, 1046, 8808, 14364, 375, 1032, 1641),
    "tool-agent": (172800, 574, 2491, 6294, 39, 328, 1006),
    "coder": (43011, 4540, 13406, 14406, 469, 2699, 5842),
    "reasoning": (10812, 3680, 16221, 24972, 1665, 12669, 34686),
    "mixed": (269681, 886, 10749, 13792, 86, 1478, 4812),
    "chatbot-heavy": (54390, 1016, 9086, 14188, 328, 1095, 2178),
    "tool-agent-heavy": (73965, 627, 3281, 11183, 47, 546, 1671),
    "coder-heavy": (54345, 2883, 13264, 14311, 348, 2465, 5711),
    "reasoning-heavy": (23756, 1298, 13421, 22301, 425, 8477, 22248),
    "uniform": (41923, 1430, 13034, 19081, 390, 5028, 14630),
}
HIT_RATES = {"chatbot": 0.59, "tool-agent": 0.61, "coder": 0.66, "reasoning": 0.46}


def test_names():
    assert trace_names() == list(TABLE_II)
    with pytest.raises(InputError, match="Did you mean 'mixed'"):
        load_trace("mixd")


@pytest.mark.parametrize("seed", [0, 1, 2**40])
@pytest.mark.parametrize("name", TABLE_II)
def test_published_statistics(name, seed):
    trace = synthetic_trace(name, seed)
    found = describe_trace(trace)
    count, *percentiles = TABLE_II[name]
    ours = [found[column][p] for column in ("input_tokens", "output_tokens") for p in ("p50", "p95", "p99")]
    assert trace.synthetic and len(trace) == count
    assert ours == pytest.approx(percentiles, rel=0.05 if name in HIT_RATES else 0.12)
    for label, statistics in found["classes"].items():
        assert statistics["ideal_hit_rate"] == pytest.approx(HIT_RATES[label], abs=0.03)
    assert (
        trace.arrival_s[0] == 0 and 7180 < trace.duration_s < 7200 and (np.diff(trace.arrival_s) >= 0).all()
    )
    assert trace.output_tokens.min() >= 1 and trace.input_tokens.max() + trace.output_tokens.max() < 131072
    assert (np.append(trace.prefixes.end, 0)[trace.prefixes.leaf] <= trace.input_tokens).all()


@pytest.mark.parametrize(
    ("name", "share", "think_s"),
    [("chatbot", 0.46, (102, 712)), ("coder", 0.39, (102, 929)), ("reasoning", 0.11, (14, 218))],
)
def test_conversations_as_the_tree_shows_them(name, share, think_s):
    trace = synthetic_trace(name)
    tree, opened_at, gaps_s = trace.prefixes, {}, []
    for arrival_s, leaf in zip(trace.arrival_s, tree.leaf, strict=True):
        # A turn continues a conversation if the deepest cached node of its prompt was a whole earlier prompt.
        node = leaf
        while node >= 0 and node not in opened_at:
            opened_at[node] = arrival_s
            node = tree.parent[node]
        if node >= 0 and tree.parent[node] >= 0:
            gaps_s.append(arrival_s - opened_at[node])
    assert len(gaps_s) / len(trace) == pytest.approx(share, abs=0.02)
    # The window cuts long gaps more often than short ones.
    assert np.percentile(gaps_s, [50, 90]) == pytest.approx(think_s, rel=0.25)


@pytest.mark.parametrize("name", ["chatbot", "coder", "mixed"])
def test_load_is_level(name):
    trace = synthetic_trace(name)
    for weights in (None, trace.input_tokens, trace.output_tokens):
        per_window = np.histogram(trace.arrival_s, 6, weights=weights)[0]
        assert per_window == pytest.approx(per_window.mean(), rel=0.1)


def test_burstiness_is_as_stated():
    gaps_s = np.diff(synthetic_trace("tool-agent").arrival_s)
    assert gaps_s.std() / gaps_s.mean() == pytest.approx(1.25, rel=0.02)


def test_seeds_and_the_union():
    alone = synthetic_trace("reasoning", 3)
    assert requests(alone) == requests(load_trace("reasoning", seed=3)) != requests(load_trace("reasoning"))
    mixed = synthetic_trace("mixed", 3)
    part = mixed.select(mixed.class_index == mixed.class_names.index("reasoning"))
    assert np.array_equal(part.input_tokens, alone.input_tokens)
    assert np.allclose(part.arrival_s, alone.arrival_s, rtol=0, atol=2e-6)


def test_poisson_gaps_are_exponential():
    trace = poisson_trace(50, 100, 10, 2000, seed=1)
    gaps_s = np.diff(trace.arrival_s)
    assert (gaps_s.mean(), gaps_s.std(), np.median(gaps_s)) == pytest.approx([0.02, 0.02, 0.01386], rel=0.02)
    assert requests(trace)[0] == (0, 100, 10, 0, "default")
    assert len(poisson_trace(1e-9, 1, 1, 1, seed=0)) == 1


@pytest.mark.parametrize(
    "arguments",
    [
        (0, 1, 1, 1, 0),
        (np.nan, 1, 1, 1, 0),
        (1, 0, 1, 1, 0),
        (1, 1, 2**40, 1, 0),
        (1e9, 1, 1, 60, 0),
        (1, 1, 1, 1, -1),
    ],
)
def test_poisson_refuses_nonsense(arguments):
    with pytest.raises(InputError):
        poisson_trace(*arguments)
