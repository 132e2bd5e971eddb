"""vLLM's own parser and configuration checks take each command, and read it as it was meant."""

import json
import re
from unittest import mock

import kubernetes_validate
import pytest
import yaml
from vllm import AsyncEngineArgs
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.platforms import current_platform
from vllm.utils.argparse_utils import FlexibleArgumentParser

from perfmodel.options.scenario import build_scenario
from perfmodel.serving.dynamo_manifest import manifest
from perfmodel.serving.flags import serve_args
from perfmodel.serving.vllm import scheduler as plugin
from perfmodel.sim import POLICIES, load_policy
from perfmodel.study.server import open_server
from perfmodel.workload import poisson_trace
from tests.serving.plans import engine_arguments, plan, split_fleet, write_bursts, write_chats
from tests.vllm.harness import Sent, replay_on, scheduler_for

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.errors.PerfmodelWarning")

DEPLOYMENTS = [
    {},
    {"preset": "vllm", "hardware": "b200", "weights": "fp8", "tp": 1},
    {"preset": "vllm", "hardware": "h100", "tp": 2, "chunk": 2048, "gpu_memory_utilization": 0.95},
    {"dram": "100GB", "nvme": "0", "offload": "private"},
    {"chunk": 64, "max_batch": 256, "block_size": 64, "no_prefix_caching": True},
    {"kv_tokens": 16_000, "max_model_len": 32_768},
    {"model": "llama-2-7b", "hardware": "a100", "tp": 1},
    {"model": "qwen3-235b-a22b", "hardware": "h200", "tp": 8, "ep": 8},
]


@pytest.fixture(scope="module")
def parser():
    parser = FlexibleArgumentParser()
    ServeSubcommand().subparser_init(parser.add_subparsers(dest="subparser"))
    return parser


@pytest.fixture
def configure(parser, tmp_path, monkeypatch):
    """What `vllm serve` does before it loads any weights, for a checkpoint that has only a model's shape."""
    # The CPU platform would replace the settings with its own, and ask for its kernels.
    monkeypatch.setattr(
        type(current_platform), "check_and_update_config", classmethod(lambda cls, config: None)
    )

    def configure(model, flags):
        config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "dtype": "bfloat16"}
        config |= {"num_hidden_layers": model.layers, "hidden_size": model.hidden, "head_dim": model.head_dim}
        config |= {"num_attention_heads": model.heads, "num_key_value_heads": model.kv_heads}
        config |= {"intermediate_size": model.intermediate} if model.intermediate else {}
        config |= {"vocab_size": model.vocab, "max_position_embeddings": model.max_context}
        if model.experts:
            config |= {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe"}
            config |= {"num_experts": model.experts, "num_experts_per_tok": model.experts_per_token}
        (tmp_path / "config.json").write_text(json.dumps(config))
        arguments = parser.parse_args(["serve", str(tmp_path), *flags, "--skip-tokenizer-init"])
        ServeSubcommand().validate(arguments)
        arguments.model = arguments.model_tag
        return AsyncEngineArgs.from_cli_args(arguments).create_engine_config(headless=arguments.headless)

    return configure


def printed(options, policy="fcfs", prompt=9000):
    deployment = open_server(build_scenario(options)).deployment
    return deployment, serve_args(deployment, poisson_trace(1.0, prompt, 100, 10.0, 0), load_policy(policy))


@pytest.mark.parametrize("options", DEPLOYMENTS, ids=str)
def test_vllm_runs_the_deployment_that_was_simulated(configure, options):
    deployment, flags = printed(options)
    config = configure(deployment.model, flags)
    parallel, scheduler, cache = config.parallel_config, config.scheduler_config, config.cache_config
    assert (parallel.world_size, parallel.enable_expert_parallel) == (deployment.gpus, deployment.ep > 1)
    assert (scheduler.max_num_batched_tokens, scheduler.max_num_seqs) == (deployment.chunk, deployment.seats)
    assert (scheduler.policy, scheduler.enable_chunked_prefill) == ("fcfs", True)
    assert (cache.block_size, cache.enable_prefix_caching) == (
        deployment.block_size,
        deployment.prefix_caching,
    )
    assert (cache.cache_dtype == "fp8") == (deployment.kv_dtype == "fp8")
    longest = min(9100, deployment.model.max_context)
    assert longest <= config.model_config.max_model_len < deployment.kv_capacity_tokens
    if options.get("offload") == "private":
        size = config.kv_transfer_config.kv_connector_extra_config["cpu_bytes_to_use"]
        assert size == pytest.approx(100e9, rel=1e-5)
    else:
        assert config.kv_transfer_config is None


def test_vllm_takes_the_flags_of_attention_dp_and_spare_experts(parser):
    options = {"model": "qwen3-235b-a22b", "hardware": "h200", "tp": 2, "dp": 4, "ep": 8, "expert_slots": 144}
    deployment, flags = printed(options)
    parallel = parser.parse_args(["serve", "X", *flags])
    assert (parallel.tensor_parallel_size, parallel.data_parallel_size) == (deployment.tp, deployment.dp)
    assert parallel.enable_expert_parallel and parallel.enable_eplb
    assert parallel.eplb_config.num_redundant_experts == 16


@pytest.mark.parametrize(("hardware", "dram"), [("h100", "0"), ("gb200", "100GB")])
def test_vllm_runs_each_pool_as_simulated_and_the_pods_are_valid(configure, monkeypatch, hardware, dram):
    monkeypatch.setattr(type(current_platform), "is_cumem_allocator_available", lambda self: True)
    pools = {"prefill": {"replicas": 2, "tp": 1, "dram": dram}, "decode": {"replicas": 1, "tp": 2}}
    pools["decode"] |= {"max_batch": 64, "stream_interval": 10}
    fleet = split_fleet(model="llama-3.1-8b", hardware=hardware, **pools)
    for worker, role in zip(fleet.workers, ("kv_producer", "kv_consumer"), strict=True):
        deployment, own = worker.pool.replica, worker.args.index("--disaggregation-mode")
        # Dynamo keeps that flag, and gives the others to vLLM's parser.
        config = configure(deployment.model, worker.args[:own] + worker.args[own + 2 :])
        scheduler, transfer = config.scheduler_config, config.kv_transfer_config
        assert config.parallel_config.world_size == deployment.gpus
        assert (scheduler.max_num_seqs, scheduler.stream_interval) == (
            deployment.seats,
            deployment.stream_interval,
        )
        if deployment.dram_bytes:
            nixl, offload = transfer.kv_connector_extra_config["connectors"]
            assert (transfer.kv_connector, nixl["kv_role"]) == ("MultiConnector", role)
            assert offload["kv_connector_extra_config"]["cpu_bytes_to_use"] == 100e9
        else:
            assert (transfer.kv_connector, transfer.kv_role) == ("NixlConnector", role)
    *_, graph = yaml.safe_load_all(manifest(fleet))
    for component in graph["spec"]["components"]:
        pod = {"apiVersion": "v1", "kind": "Pod", **component["podTemplate"]}
        kubernetes_validate.validate(pod, kubernetes_validate.utils.latest_version(), strict=True)


@pytest.mark.parametrize("policy", POLICIES)
def test_vllm_takes_the_flags_of_every_policy(configure, policy):
    deployment, flags = printed({}, policy, prompt=90_000)
    scheduler = configure(deployment.model, flags).scheduler_config
    assert scheduler.enable_chunked_prefill == (policy not in ("orca", "vllm-v0"))
    assert scheduler.policy == ("priority" if policy in ("edf", "sjf") else "fcfs")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--no-enable-chunked-prefill"], "smaller than max_model_len"),
        (["--max-model-len", "200000"], "greater than the derived max_model_len"),
        (["--tensor-parallel-size", "3"], "must be divisible"),
    ],
)
def test_vllm_refuses_a_wrong_command(configure, flags, cause):
    deployment, right = printed({})
    with pytest.raises(ValueError, match=cause):
        configure(deployment.model, [*right, *flags])


@pytest.mark.parametrize(("options", "nodes"), [({}, 1), ({"hardware": "gb200", "tp": 8}, 2)])
def test_the_script_and_the_manifest_start_the_same_servers(configure, tmp_path, options, nodes):
    decision = plan(tmp_path / "out", trace=write_chats(tmp_path / "log.jsonl"), **options).decision
    deploy, model = tmp_path / "out" / "deploy", decision.count.case.server.deployment.model
    workload, service = yaml.safe_load_all((deploy / "kubernetes.yaml").read_text())
    if nodes == 1:
        pods, objects = [workload["spec"]["template"]], [workload]
    else:
        pods = [workload["spec"]["leaderWorkerTemplate"][key] for key in ("leaderTemplate", "workerTemplate")]
        objects = [{"apiVersion": "v1", "kind": "Pod", **pod} for pod in pods]
    for each in (*objects, service):
        kubernetes_validate.validate(each, kubernetes_validate.utils.latest_version(), strict=True)
    for rank, pod in enumerate(pods):
        by_script = engine_arguments(deploy / "serve.sh", "X", NODE_RANK=str(rank), MASTER_ADDR="127.0.0.1")
        variables = {"CHECKPOINT": "X", "LWS_WORKER_INDEX": str(rank), "LWS_LEADER_ADDRESS": "127.0.0.1"}
        arguments = " ".join(pod["spec"]["containers"][0]["args"])
        by_manifest = re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], arguments).split()  # noqa: B023
        assert sorted(by_manifest) == sorted([*by_script[1:], "--port", "8000"])
        for flags in (by_script[2:], by_manifest[1:]):
            parallel = configure(model, flags).parallel_config
            assert (parallel.world_size, parallel.nnodes, parallel.node_rank) == (decision.gpus, nodes, rank)


@pytest.mark.parametrize("policy", ["edf", "sjf", "cascade-vllm"])
def test_the_plugin_starts_from_the_deployed_files_and_reorders(configure, tmp_path, monkeypatch, policy):
    deploy = tmp_path / 'it\'s "$(out)" é\\' / "deploy"
    decision = plan(deploy.parent, **write_bursts(tmp_path / "log.csv", count=1), policy=policy).decision
    server = decision.count.case.server
    config = configure(server.deployment.model, engine_arguments(deploy / "serve.sh", "X")[2:])
    config.cache_config.num_gpu_blocks = server.deployment.kv_blocks + 1
    monkeypatch.setattr(type(current_platform), "get_device_name", classmethod(lambda *_: "NVIDIA H100"))
    with mock.patch.object(plugin, "logger") as log:
        scheduler = scheduler_for(config, config.scheduler_config.scheduler_cls)
        documents = [Sent(0.0, [r] * 2000, 4, extra_args={"ttft_limit_s": 5}) for r in range(8)]
        *_, chat = replay_on(scheduler, [*documents, Sent(0.01, [9] * 100, 4)], server.table)
    assert isinstance(scheduler, plugin.CascadeScheduler) and [call[0] for call in log.mock_calls] == ["info"]
    assert chat.first_token_s < 0.2 < len(documents) * server.table.step_s(chunks=[(2000, 0)])

    workload, _ = yaml.safe_load_all((deploy / "kubernetes.yaml").read_text())
    kubernetes_validate.validate(workload, kubernetes_validate.utils.latest_version(), strict=True)
    in_pod = configure(
        server.deployment.model, workload["spec"]["template"]["spec"]["containers"][0]["args"][1:]
    )
    told, by_script = (dict(each.additional_config["perfmodel"]) for each in (in_pod, config))
    if policy == "cascade-vllm":
        assert by_script.pop("bundle") == str(deploy / "bundle")
        assert f"COPY bundle {told.pop('bundle')}\n" in (deploy / "Dockerfile").read_text()
    assert told == by_script
