"""The launch files of SGLang and TensorRT-LLM, and all three engines' flags for wide layouts."""

import pytest
import yaml

from perfmodel.serving.flags import serve_args, serve_config
from perfmodel.serving.needs import is_installable, needs
from perfmodel.sim import load_policy
from tests.serving.plans import engine_arguments, plan, write_chats
from tests.serving.test_flags import deployment, one_request

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.errors.PerfmodelWarning")

WIDE = {
    "model": "deepseek-r1",
    "tp": 1,
    "dp": 16,
    "ep": 16,
    "expert_slots": 288,
    "chunk": 1024,
    "max_batch": 64,
}


def told(backend, prompt=500, drafts=0, **options):
    replica = deployment(backend=backend, **options).model_copy(update={"draft_tokens": drafts})
    given = replica, one_request(prompt), load_policy(replica.backend.policy, "round-robin")
    return " ".join(serve_args(*given)), serve_config(*given)


def test_sglang_is_given_the_limits_of_all_ranks_together():
    flags, config = told("sglang", drafts=2, **WIDE)
    assert flags == (
        "--tp-size 16 --attn-dp-size 16 --enable-dp-lm-head --ep-size 16 --moe-a2a-backend deepep "
        "--moe-dense-tp-size 1 --enable-eplb --ep-num-redundant-experts 32 --chunked-prefill-size 16384 "
        "--max-prefill-tokens 1024 --max-running-requests 1024 --cuda-graph-max-bs-decode 64 --page-size 64 "
        "--mem-fraction-static 0.853 --kv-cache-dtype fp8_e4m3 --context-length 1024 "
        "--speculative-algorithm EAGLE --speculative-num-steps 2 --speculative-eagle-topk 1 "
        "--speculative-num-draft-tokens 3 --enable-metrics --host 0.0.0.0"
    )
    assert config == {}


@pytest.mark.parametrize(
    ("version", "ranks", "graphs"),
    [
        ("0.5.9", "--dp-size 16 --enable-dp-attention", "--cuda-graph-max-bs 64"),
        ("0.5.14", "--dp-size 16 --enable-dp-attention", "--cuda-graph-max-bs-decode 64"),
        ("0.5.23", "--attn-dp-size 16", "--cuda-graph-max-bs-decode 64"),
    ],
)
def test_each_version_of_sglang_gets_its_own_spelling(version, ranks, graphs):
    flags, _ = told("sglang", backend_version=version, **WIDE)
    assert ranks in flags and graphs in flags


def test_tensorrt_llm_is_given_the_limits_of_one_rank():
    flags, config = told("trtllm", drafts=3, **WIDE)
    assert flags.startswith("--tp_size 16 --ep_size 16 --max_num_tokens 1024 --max_batch_size 64 ")
    assert config == {
        "enable_attention_dp": True,
        "cuda_graph_config": {"max_batch_size": 64, "enable_padding": True},
        "kv_cache_config": {"free_gpu_memory_fraction": 0.9, "tokens_per_block": 32, "dtype": "fp8"},
        "moe_config": {
            "backend": "CUTLASS",
            "load_balancer": {"num_slots": 288, "layer_updates_per_iter": 1},
        },
        "speculative_config": {"decoding_type": "MTP", "num_nextn_predict_layers": 3},
    }


def test_vllm_is_given_its_ranks_spare_experts_and_drafts():
    flags, _ = told("vllm", drafts=1, **WIDE)
    assert flags.startswith("--tensor-parallel-size 1 --data-parallel-size 16 --max-num-batched-tokens 1024 ")
    assert "--enable-eplb --eplb-config.num_redundant_experts 32 --speculative-config.method mtp " in flags


@pytest.mark.parametrize(("prompt", "is_chunked"), [(962, False), (963, True)])
def test_tensorrt_llm_chunks_only_if_a_prompt_would_not_fit_beside_a_full_batch(prompt, is_chunked):
    _, config = told("trtllm", prompt, chunk=1024, max_batch=64)
    assert config.get("enable_chunked_prefill", False) == is_chunked


def test_each_engine_takes_its_dram_tier_for_one_gpu():
    assert "--hicache-size 25 " in told("sglang", tp=4, dram="100GB")[0]
    assert told("trtllm", tp=4, dram="100GB")[1]["kv_cache_config"]["host_cache_size"] == 25 * 10**9


@pytest.mark.parametrize(
    ("layout", "able"),
    [({"tp": 8, "ep": 4}, ["sglang", "trtllm"]), ({"tp": 2, "dp": 4, "ep": 8}, ["vllm", "sglang"])],
)
def test_not_every_engine_starts_every_layout(layout, able):
    replicas = [
        deployment(backend=name, model="qwen3-235b-a22b", **layout) for name in ("vllm", "sglang", "trtllm")
    ]
    assert [each.backend_name for each in replicas if is_installable(each, each.backend.policy, None)] == able


def test_another_engines_scheduler_and_a_draft_head_are_needs():
    replica = deployment(backend="sglang").model_copy(update={"draft_tokens": 2})
    head, scheduler = needs(replica, "fcfs", None, 1)
    assert "EAGLE-3" in head and scheduler == "the fcfs scheduler (not in SGLang)"
    assert "--speculative-draft-model-path DRAFT" in told("sglang", drafts=2)[0]


@pytest.mark.parametrize(("backend", "program"), [("sglang", "python3"), ("trtllm", "trtllm-serve")])
def test_the_script_and_the_manifest_start_the_engine_that_was_planned(tmp_path, backend, program):
    trace, deploy = write_chats(tmp_path / "log.jsonl"), tmp_path / "o u't" / "deploy"
    decision = plan(deploy.parent, trace=trace, backend=backend, policy=backend).decision
    assert (decision.policy, decision.options["backend"], decision.needs) == (backend, backend, [])
    checkpoint = "a b'$(false)"
    arguments = engine_arguments(deploy / "serve.sh", checkpoint, program=program)
    flags = [str(deploy / word) if word == "engine.yaml" else word for word in decision.serve_args]
    assert arguments[arguments.index(checkpoint) + 1 :] == [*flags, "--port", "8000"]
    workload, _, *maps = yaml.safe_load_all((deploy / "kubernetes.yaml").read_text())
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    assert container["command"][0] == program and "vllm" not in container["image"]
    assert len(maps) == (backend == "trtllm")
    for config_map in maps:
        texts = config_map["data"]["engine.yaml"], (deploy / "engine.yaml").read_text()
        assert list(map(yaml.safe_load, texts)) == [decision.serve_config] * 2
        assert f"{container['volumeMounts'][-1]['mountPath']}/engine.yaml" in container["args"]


def test_a_replica_on_two_machines_is_started_as_each_engine_needs(tmp_path):
    given = {"trace": write_chats(tmp_path / "log.jsonl"), "hardware": "gb200", "tp": 8}
    for backend in ("sglang", "trtllm"):
        plan(tmp_path / backend, backend=backend, policy=backend, **given)
    sglang, trtllm = (tmp_path / backend / "deploy" / "serve.sh" for backend in ("sglang", "trtllm"))
    joined = engine_arguments(sglang, "X", program="python3", NODE_RANK="1", MASTER_ADDR="127.0.0.1")
    assert joined[-6:] == ["--nnodes", "2", "--node-rank", "1", "--dist-init-addr", "127.0.0.1:20000"]
    assert engine_arguments(trtllm, "X", program="trtllm-llmapi-launch")[:2] == ["trtllm-serve", "X"]
    assert not (trtllm.parent / "kubernetes.yaml").exists()
