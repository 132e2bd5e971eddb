"""The A100's shipped timings, against its datasheet."""

import pytest

from perfmodel.errors import InputError
from perfmodel.latency import fit_step_model
from perfmodel.spec import Deployment, load_hardware, load_model

PARAMETERS = 6.74e9


def llama(**options):
    return Deployment.parse(
        {"model": load_model("llama-2-7b"), "hardware": load_hardware("a100"), "tp": 1, **options}
    )


def test_llama_2_7b_steps_within_twice_the_roofline():
    fitted = fit_step_model(llama(), [])
    assert all("A100" in score.device and score.mape < 0.06 for score in fitted.kernels.values())
    assert 1 < fitted.gpu_table.step_s(1, 1024) / (2 * PARAMETERS / 2.039e12) < 2
    assert 1 < fitted.gpu_table.step_s(chunks=[(512, 0)]) / (512 * 2 * PARAMETERS / 312e12) < 2
    assert llama().kv_capacity_tokens == pytest.approx((0.9 * 80 * 2**30 - 2 * PARAMETERS) / 2**19, rel=0.03)


def test_fp8_weights_are_refused_and_fp8_kv_is_marked_as_borrowed():
    with pytest.raises(InputError, match="no fp8 kernels"):
        llama(weights="fp8")
    notes = fit_step_model(llama(kv_dtype="fp8"), []).notes
    assert any("no fp8 decode attention timings" in note for note in notes)
