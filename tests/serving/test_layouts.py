import json

import pytest

from perfmodel.errors import CannotRun, InputError, PerfmodelWarning
from perfmodel.options.scenario import build_scenario
from perfmodel.spec import Deployment, load_hardware, load_model
from perfmodel.study.deploying import make_deployment
from perfmodel.study.links import Timings

DENSE = {
    "model_type": "llama",
    "hidden_size": 5120,
    "num_hidden_layers": 40,
    "num_attention_heads": 40,
    "intermediate_size": 13824,
    "vocab_size": 32016,
}
MOE = DENSE | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
BLOCKS = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
COMPRESSED = {
    "quantization_config": {
        "format": "float-quantized",
        "config_groups": {"group_0": {"weights": {"block_structure": [128, 128]}}},
    }
}


@pytest.fixture
def deploy(tmp_path):
    def deploy(model, stored=(), measured=False, **options):
        if isinstance(model, dict):
            (tmp_path / "config.json").write_text(json.dumps(model))
        scenario = build_scenario({"model": tmp_path if isinstance(model, dict) else model, **options})
        return make_deployment(scenario, dict(stored), Timings(), measured)

    return deploy


@pytest.mark.parametrize(
    ("model", "options", "cause", "layout"),
    [
        (DENSE, {"tp": 5}, "5 does not divide 13,824", {"tp": 4}),
        (DENSE | {"intermediate_size": 12800}, {"tp": 5}, "5 does not divide 32,064", {"tp": 4}),
        (MOE | BLOCKS, {"tp": 4}, "768 / 4 = 192, is no multiple of the 128", {"tp": 4, "ep": 4}),
        (MOE | COMPRESSED, {"tp": 4}, "768 / 4 = 192", {"tp": 4, "ep": 4}),
        (MOE | BLOCKS | {"n_shared_experts": 1}, {"tp": 4, "ep": 4}, "shared expert", {"tp": 2, "ep": 1}),
        (DENSE | BLOCKS, {"tp": 8}, "13,824 / 8 = 1,728", {"tp": 4}),
        (DENSE | BLOCKS | {"head_dim": 64}, {"tp": 4, "weights": "fp8"}, None, None),
        (DENSE | BLOCKS | {"head_dim": 64, "num_key_value_heads": 4}, {"tp": 4}, "its keys", {"tp": 2}),
        (DENSE | {"intermediate_size": 13856}, {"tp": 4, "weights": "nvfp4"}, "of the 16", {"tp": 2}),
        (MOE | {"quantization_config": {"quant_method": "fp8"}}, {"tp": 4}, None, None),
        ("qwen3-30b-a3b", {"tp": 4, "weights": "bf16"}, None, None),
        ("qwen3-235b-a22b", {"tp": 8, "weights": "fp8"}, "1,536 / 8", {"tp": 8, "ep": 8}),
    ],
)
def test_a_layout_that_does_not_split_is_refused_with_one_that_does(deploy, model, options, cause, layout):
    if cause is None:
        assert deploy(model, **options).tp == options["tp"]
        return
    with pytest.raises(CannotRun, match=cause) as refusal:
        deploy(model, **options)
    assert str(refusal.value).endswith(f"Use {' '.join(f'--{key} {n}' for key, n in layout.items())}.")
    assert deploy(model, **options | layout).tp == layout["tp"]


def test_a_run_that_was_measured_is_not_refused(deploy):
    assert deploy("minimax-m2.5", measured=True, tp=8).weights == "fp8"


def test_a_bundle_of_such_a_layout_opens_with_a_warning(deploy):
    stored = Deployment(model=load_model("minimax-m2.5"), hardware=load_hardware("h200"), tp=8, weights="fp8")
    with pytest.warns(PerfmodelWarning, match="1,536 / 8"):
        assert deploy(None, stored) == stored


def test_a_bundle_that_records_no_blocks_is_still_for_its_model(deploy):
    model = load_model("qwen3-32b").model_dump(exclude={"fp8_block"})
    stored = Deployment.parse({"model": model, "hardware": load_hardware("h200"), "kv_tokens": 9000})
    assert deploy("qwen3-32b", stored) == stored


def test_a_block_size_that_is_no_size_is_refused(deploy):
    with pytest.raises(InputError, match="two counts"):
        deploy(DENSE | {"quantization_config": {"quant_method": "fp8", "weight_block_size": [0, "x"]}})
