"""The treap and Cascade's equations, each on its own."""

import math

import numpy as np
import pytest

from perfmodel.portable import estimate
from perfmodel.portable.tables import Record, new_table
from perfmodel.sim.compiled import entry, native
from perfmodel.sim.engine import ordered


@native
@entry
def toggle(places, line, item, key, is_in):
    if is_in:
        ordered.remove(places, line, item)
    else:
        ordered.insert(places, line, item, key)


@native
@entry
def read(places, line, out):
    item, count = ordered.first(line), 0
    while item != ordered.NONE:
        out[count] = item
        item, count = ordered.following(places, item), count + 1
    return count


def test_lines_that_share_a_table_each_stay_sorted():
    rng, out = np.random.default_rng(0), np.zeros(200, np.int64)
    places, lines, keys = new_table(ordered.TreapNode, 200), new_table(ordered.Treap, 2), [{}, {}]
    for _ in range(3000):
        item = int(rng.integers(rng.choice([3, 200])))
        side = next((side for side in (0, 1) if item in keys[side]), int(rng.integers(2)))
        key = float(rng.choice([-math.inf, math.inf, rng.integers(5), rng.random()]))
        toggle(places, lines[side], item, key, item in keys[side])
        if keys[side].pop(item, None) is None:
            keys[side][item] = key
        expected = [item for _, item in sorted((key, item) for item, key in keys[side].items())]
        assert out[: read(places, lines[side], out)].tolist() == expected
        assert lines[side].length == len(expected)


def test_a_line_filled_in_order_stays_shallow():
    count = 4096
    places, line = new_table(ordered.TreapNode, count), new_table(ordered.Treap, 1)[0]
    for item in range(count):
        toggle(places, line, item, float(item), False)
    above, depth = places["parent"], 0
    while len(above := above[above != ordered.NONE]):
        above, depth = places["parent"][above], depth + 1
    assert depth < 4 * math.log2(count)


def test_a_field_that_numpy_would_hide_is_refused():
    class Queue(Record):
        size: int

    with pytest.raises(TypeError, match="size"):
        new_table(Queue, 1)


@native
@entry
def equations(actual_s, max_s, gamma, ttft_limit_s, arrival_s, now_s):
    latency_s = estimate.effective_latency_s(actual_s, max_s, gamma)
    budget_s = estimate.budget_s(ttft_limit_s, latency_s)
    return latency_s, budget_s, estimate.remaining_budget_s(budget_s, arrival_s, now_s)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        pytest.param((0.2, 0.6, 1.5, 2.0, 10.0, 10.5), (0.6, 1.4, 0.9), id="budget left"),
        pytest.param((0.2, 0.6, 1.0, 2.0, 10.0, 12.0), (0.4, 1.6, -0.4), id="spent by waiting"),
        pytest.param((2.0, 3.0, 1.2, 2.0, 10.0, 10.0), (3.0, -1.0, -1.0), id="none to begin with"),
        pytest.param((0.2, 0.6, 1.5, math.inf, 0.0, 9.0), (0.6, math.inf, math.inf), id="no limit"),
    ],
)
def test_equations_3_to_5(given, expected):
    assert equations(*given) == pytest.approx(expected)
