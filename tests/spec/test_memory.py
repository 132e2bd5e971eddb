"""KV capacity, against what vLLM 0.19 logged at start-up on H100."""

from pathlib import Path

import numpy as np
import pytest

import perfmodel
from perfmodel.errors import collected_warnings
from perfmodel.options.declared import Scenario
from perfmodel.spec import load_backend
from perfmodel.study.server import open_server
from perfmodel.study.tight_kv import warn_of_tight_kv
from tests.spec import logged_memory

TIGHT = {
    "model": "qwen2.5-72b",
    "hardware": "h100",
    "tp": 2,
    "preset": "vllm",
    "gpu_memory_utilization": 0.95,
}
LOGGED_TOKENS = 19_920
RELEASED_TOKENS = 4075456


@pytest.fixture(scope="module")
def logs(shared_data):
    return logged_memory.read_logs()


def tight(**options):
    return open_server(Scenario.parse(TIGHT | options)).deployment


def test_a_model_that_the_fit_has_not_seen_is_within_3_percent(logs):
    errors_gib = logged_memory.held_out_errors_gib(logs)
    assert (len(logs), len({log.model for log in logs})) == (33, 22)
    assert (np.abs(errors_gib) <= 0.03 * np.array([log.kv_gib for log in logs])).all()
    assert errors_gib.max() == pytest.approx(load_backend().memory.error_gib, abs=0.02)


def test_the_shipped_figures_are_the_fit(logs):
    shipped = load_backend().memory.model_dump(include=set(logged_memory.FITTED))
    assert shipped == pytest.approx(logged_memory.fit(logs), abs=0.006)


def test_tokens_match_the_logs(logs):
    # For a model with windows, vLLM divides its memory by layers that it pads to whole groups.
    for log in (log for log in logs if not log.model.startswith(("gemma-3", "gpt-oss"))):
        assert log.deployment.kv_capacity_tokens == pytest.approx(log.kv_tokens, rel=0.03), log.model


@pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")
def test_a_request_that_the_real_server_cannot_hold_is_rejected():
    assert tight().kv_capacity_tokens == pytest.approx(LOGGED_TOKENS, rel=0.03)
    load = {"input_len": 25_000, "output_len": 100, "request_rate": 0.05, "duration": "4m"}
    result = perfmodel.compare(**TIGHT, **load, slo="30s,200ms", policy="fcfs", replicas=1).to_dict()
    assert result["policies"]["fcfs"]["attainment"] == 0


def test_the_low_end_allows_for_graphs_only_where_they_count():
    old, new = tight(backend_version="0.19"), tight(backend_version="0.20")
    assert old.kv_blocks == new.kv_blocks
    assert new.sure_kv_blocks < old.sure_kv_blocks < LOGGED_TOKENS / 16
    assert tight(kv_tokens=6400).sure_kv_blocks == 100


@pytest.mark.parametrize(
    ("options", "length", "seats", "expected"),
    [
        ({}, 1000, 100, "tokens is an estimate"),
        ({}, 19_000, 1, "too few for the longest request"),
        ({}, 1000, 1, None),
        ({"tp": 4}, 1000, 1000, None),
        ({"kv_tokens": 19_920}, 19_000, 100, None),
        (
            {"kv_tokens": 19_920, "max_model_len": 32_768},
            1000,
            1,
            "does not start with --max-model-len 32768",
        ),
    ],
)
def test_a_warning_comes_only_where_the_answer_hangs_on_the_kv(options, length, seats, expected):
    with collected_warnings() as warnings:
        warn_of_tight_kv(tight(**options), np.array([length]), seats)
    assert [expected in each for each in warnings] == ([True] if expected else [])


def test_a_released_bundle_keeps_its_kv_unless_a_version_is_asked_for():
    def opened(**options):
        bundle = Path(__file__).parents[1] / "released" / "v1" / "bundle"
        return open_server(Scenario(fitted=str(bundle), **options)).deployment

    assert opened().kv_capacity_tokens == RELEASED_TOKENS
    assert opened(hardware="gb200", model="llama-3.1-70b") == opened()
    assert opened(backend_version="0.35").kv_blocks == open_server(Scenario()).deployment.kv_blocks
    assert opened(preset="stock", weights="nvfp4", kv_dtype="fp8").chunk == 16_384
