"""The launch files of a split cluster."""

import json
import re
from itertools import pairwise

import pytest
import yaml

import perfmodel
from perfmodel.serving.files import deploy_files
from perfmodel.serving.needs import split_beyond_stock
from tests.serving.plans import SMALL, run, split_fleet
from tests.serving.test_files import LLAMA_8B, ODD

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.errors.PerfmodelWarning")

POOLS = {"prefill": {"replicas": 3, "chunk": 4096}, "decode": {"replicas": 2, "tp": 2, "max_batch": 48}}
ECHO = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
FLAGS = {
    "vllm": ("--tensor-parallel-size", "--max-num-batched-tokens", "--max-num-seqs"),
    "sglang": ("--tp-size", "--chunked-prefill-size", "--max-running-requests"),
    "trtllm": ("--tensor-parallel-size", "--max-num-tokens", "--max-batch-size"),
}


def written(root, fleet, folder="out"):
    (deploy := root / folder / "deploy").mkdir(parents=True)
    for name, text in deploy_files(fleet, {}, deploy).items():
        (deploy / name).write_text(f"#!/bin/bash\n{text}" if name.endswith(".sh") else text)
        (deploy / name).chmod(0o755)
    return deploy


def started(deploy, *arguments, program="python3", **variables):
    """The program's arguments and its environment."""
    done = run(deploy / "serve.sh", *arguments, vllm=ECHO, program=program, **variables)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def objects(deploy):
    found = {each["kind"]: each for each in yaml.safe_load_all((deploy / "kubernetes.yaml").read_text())}
    return found | {each["type"]: each for each in found["DynamoGraphDeployment"]["spec"]["components"]}


def container(component):
    return component["podTemplate"]["spec"]["containers"][0]


@pytest.mark.parametrize("backend", FLAGS)
def test_the_script_and_the_manifest_start_each_pool_with_its_own_limits(tmp_path, backend):
    deploy = written(tmp_path, split_fleet(**SMALL, **POOLS, backend=backend))
    found, given = objects(deploy), {}
    for role, pool in POOLS.items():
        arguments, _ = started(deploy, role, "$(CHECKPOINT)")
        own, given[role] = container(found[role]), dict(pairwise(arguments))
        in_pod = [word.replace(str(deploy), "/etc/engine") for word in arguments]
        assert ["python3", *in_pod] == own["command"] + own["args"]
        assert (given[role]["-m"], given[role]["--disaggregation-mode"]) == (f"dynamo.{backend}", role)
        assert found[role]["replicas"] == pool["replicas"]
        assert own["resources"]["limits"]["nvidia.com/gpu"] == str(pool.get("tp", 1))
        if backend == "trtllm":
            config = (deploy / f"{role}.yaml").read_text()
            assert found["ConfigMap"]["data"][f"{role}.yaml"] == config
            assert yaml.safe_load(config)["cache_transceiver_config"]["max_tokens_in_buffer"] >= 2000
    tp, chunk, batch = FLAGS[backend]
    assert (given["prefill"][tp], given["prefill"][chunk]) == ("1", "4096")
    assert (given["decode"][tp], given["decode"][batch]) == ("2", "48")


@pytest.mark.parametrize(("router", "mode"), [("prefix-aware", "kv"), ("round-robin", "round-robin")])
def test_the_frontend_routes_as_planned(tmp_path, router, mode):
    deploy = written(tmp_path, split_fleet(router, **SMALL, **POOLS))
    arguments, own = started(deploy, "frontend")[0], container(objects(deploy)["frontend"])
    assert ["python3", *arguments] == own["command"] + own["args"]
    assert dict(pairwise(arguments))["--router-mode"] == mode
    for wrong in ([], ["decode"], ["both", "X"]):
        done = run(deploy / "serve.sh", *wrong, vllm=ECHO, program="python3")
        assert done.returncode and "usage: serve.sh" in done.stderr


def test_a_replica_that_spans_machines_joins_them_over_the_racks_nvlink(tmp_path):
    pools = {"prefill": {"replicas": 1}, "decode": {"replicas": 1, "tp": 8}}
    deploy = written(tmp_path, split_fleet(**SMALL | {"hardware": "gb200"}, **pools))
    found = objects(deploy)
    assert found["decode"]["multinode"] == {"nodeCount": 2} and "multinode" not in found["prefill"]
    (claim,) = found["decode"]["podTemplate"]["spec"]["resourceClaims"]
    channel = found["ComputeDomain"]["spec"]["channel"]
    assert claim["resourceClaimTemplateName"] == channel["resourceClaimTemplate"]["name"]
    for rank in "01":
        arguments, env = started(deploy, "decode", "X", NODE_RANK=rank, MASTER_ADDR="first")
        assert f"--nnodes 2 --node-rank {rank} --master-addr first" in " ".join(arguments)
        assert ("--headless" in arguments, env["UCX_CUDA_IPC_ENABLE_MNNVL"]) == (rank == "1", "yes")
    # Kubernetes reads YAML 1.1, in which these are booleans, and a variable's value must be text.
    assert not re.search(r"(?mi): (y|n|yes|no|on|off)$", (deploy / "kubernetes.yaml").read_text())


def test_a_users_text_stays_text_and_the_scenario_finds_a_pools_files(tmp_path):
    (model := tmp_path / f"{ODD}.json").write_text(json.dumps(LLAMA_8B))
    (gpu := tmp_path / f"{ODD}.toml").write_text(f'base = "h100"\nname = {json.dumps(ODD)}\n')
    pools = POOLS | {"decode": POOLS["decode"] | {"hardware": gpu}}
    fleet = split_fleet(**SMALL | {"model": model}, **pools)
    deploy = written(tmp_path, fleet, ODD)
    arguments, _ = started(deploy, "decode", ODD, "--served-model-name", ODD)
    assert arguments[2:4] == ["--model", ODD] and arguments[-2:] == ["--served-model-name", ODD]
    assert container(objects(deploy)["decode"])["args"][2:] == arguments[4:-2]
    assert not list(tmp_path.rglob("x"))
    again = perfmodel.compare(scenario=deploy / "scenario.toml", policy="fcfs", no_bound=True)
    assert (again.gpus, again.pools["decode"].deployment.hardware) == (7, ODD)


@pytest.mark.parametrize(
    ("backend", "decode", "lacking"),
    [
        ("vllm", {"tp": 2}, []),
        ("vllm", {"weights": "fp8", "kv_dtype": "bf16"}, ["KV transfer between two checkpoints"]),
        ("sglang", {"block_size": 128}, ["KV transfer between blocks of two sizes"]),
    ],
)
def test_pools_that_no_connector_joins_are_not_called_stock(backend, decode, lacking):
    fleet = split_fleet(**SMALL, backend=backend, prefill={"replicas": 1}, decode=decode)
    assert split_beyond_stock(fleet.cluster, fleet.policy.name, fleet.router) == lacking
