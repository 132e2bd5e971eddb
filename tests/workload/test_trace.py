import subprocess
import sys

import numpy as np
import pytest

from perfmodel.errors import InputError
from perfmodel.workload import PrefixTree, describe_trace, ideal_hit_tokens, spread
from perfmodel.workload.describe import quantiles
from tests.workload.oracle import make_trace, requests


@pytest.fixture
def trace():
    tree = PrefixTree(np.array([-1]), np.array([32]), np.array([0, -1, 0, 0]))
    return make_trace([40, 50, 60, 70], tree, class_index=np.array([0, 1, 2, 2]), class_names=("a", "b", "c"))


@pytest.mark.parametrize("which", [[3, 1], np.array([False, True, False, True])])
def test_select_rezeroes_time_and_drops_empty_classes(trace, which):
    chosen = trace.select(which)
    assert requests(chosen) == [(0, 50, 5, 0, "b"), (2, 70, 5, 0, "c")]
    assert chosen.class_names == ("b", "c")
    assert chosen.source_row.tolist() == [1, 3]
    assert chosen.select([1]).source_row.tolist() == [3]
    assert not ideal_hit_tokens(chosen).any()


def test_first_sped_up_and_without_prefixes(trace):
    assert trace.first(2).input_tokens.tolist() == [40, 50, 60]
    assert trace.first(2).source_row is None
    assert trace.sped_up(4).arrival_s.tolist() == [0, 0.25, 0.5, 0.75]
    assert ideal_hit_tokens(trace).tolist() == [0, 0, 32, 32]
    assert not ideal_hit_tokens(trace.without_prefixes()).any()


@pytest.mark.parametrize(
    ("method", "value"),
    [
        ("first", 0),
        ("first", np.nan),
        ("sped_up", 0),
        ("sped_up", np.inf),
        ("sped_up", 1e-320),
        ("select", []),
    ],
)
def test_senseless_changes_are_refused(trace, method, value):
    with pytest.raises(InputError):
        getattr(trace, method)(value)


def test_spread():
    assert spread(range(101)) == {"mean": 50, "p50": 50, "p90": 90, "p95": 95, "p99": 99}
    assert spread([]) == {"mean": None, "p50": None, "p90": None, "p95": None, "p99": None}


def test_describe(trace):
    found = describe_trace(trace)
    keys = {"requests", "duration_s", "ideal_hit_rate", "input_tokens", "output_tokens"}
    assert set(found) == keys | {"name", "synthetic", "inferred_reuse", "classes", "tiers", "assumptions"}
    assert (found["requests"], found["duration_s"], found["ideal_hit_rate"]) == (4, 3, 64 / 220)
    last = found["classes"]["c"]
    assert set(last) == keys
    assert (last["requests"], last["ideal_hit_rate"], last["input_tokens"]["mean"]) == (2, 64 / 130, 65)


def test_synthetic_traces_need_no_heavy_import():
    script = (
        "import sys; from perfmodel.workload import load_trace; load_trace('reasoning');"
        "assert not {'pandas', 'pyarrow', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("size", [1, 2, 3, 10, 101, 1000])
def test_quantiles_are_numpy_s_to_the_last_bit(size):
    rng = np.random.default_rng(size)
    shares = [0.0, 0.5, 0.9, 0.99, 1.0, *rng.random(50).tolist()]
    for values in (rng.lognormal(size=size), rng.integers(1, 10**6, size)):
        assert quantiles(values, shares) == np.quantile(values, shares).tolist()
