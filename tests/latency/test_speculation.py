"""What drafting adds to memory and to a step, against sizes worked out from the models' configs."""

import pytest

from perfmodel.errors import InputError
from perfmodel.options.declared import Scenario
from perfmodel.study.accuracy import timing_assumptions
from perfmodel.study.server import open_server

DEEPSEEK = {"model": "deepseek-r1", "weights": "fp8", "tp": 8, "hardware": "h200"}
LLAMA = {"model": "llama-3.1-8b", "weights": "bf16", "tp": 1, "hardware": "h200"}


def served(options, **changes):
    return open_server(Scenario(**options | changes))


def test_an_mtp_layer_takes_its_weights_and_its_kv():
    plain, drafting = (served(DEEPSEEK, draft_tokens=k).deployment for k in (0, 2))
    assert drafting.kv_bytes_per_token * 61 == plain.kv_bytes_per_token * 62
    # 257 experts and attention in FP8, and on each GPU the bf16 matrix that makes the layer's input.
    expected = 257 * 3 * 7168 * 2048 + 187e6 + 8 * 2 * 7168 * 14336
    assert drafting.weight_bytes - plain.weight_bytes == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("k", [1, 3])
def test_a_lone_decode_reads_the_draft_layer_and_the_head_once_a_pass(k):
    plain, drafting = (served(LLAMA, draft_tokens=each).step_model.gpu_table for each in (0, k))
    added_s = drafting.step_s(1, 100, draft_tokens=k) - plain.step_s(1, 100)
    read_s = k * 2 * (218e6 + 4096 * 8192 + 4096 * 128256) / 4.8e12
    assert read_s < added_s < 2 * read_s


def test_a_prompt_passes_the_draft_layer_once():
    plain, drafting = (served(LLAMA, draft_tokens=k).step_model.gpu_table for k in (0, 3))
    ratio = drafting.step_s(chunks=[(8192, 0)]) / plain.step_s(chunks=[(8192, 0)])
    assert ratio == pytest.approx(33 / 32, abs=0.015)


def test_drafting_pays_for_a_few_decodes_and_not_for_a_full_batch():
    plain, drafting = (served(LLAMA, draft_tokens=k).step_model.gpu_table for k in (0, 3))
    few, many = (drafting.step_s(n, 100 * n, draft_tokens=3) / plain.step_s(n, 100 * n) for n in (4, 1024))
    assert 1 < few < 1.5 and 2.42 < many < 5


def test_what_is_assumed_is_said():
    notes = " ".join(timing_assumptions(served(LLAMA, draft_tokens=2)))
    assert "EAGLE head is assumed" in notes and "assumed to yield 2.25 tokens" in notes
    assert "assumed to yield" not in " ".join(timing_assumptions(served(LLAMA, draft_tokens=2, accept=2.9)))


def test_acceptance_defaults_rise_ever_more_slowly():
    accepts = [served(LLAMA, draft_tokens=k).deployment.accept for k in range(6)]
    assert accepts == [1, 1.84, 2.25, 2.42, 2.49, 2.52]


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"accept": 2}, "Give --draft-tokens"), ({"accept": 2.5, "draft_tokens": 1}, "above the 2")],
)
def test_an_impossible_acceptance_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        served(LLAMA, **changes)
