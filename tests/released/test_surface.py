"""A program that was written against a release keeps working."""

import json
from pathlib import Path

import numpy as np
import pytest

import perfmodel
from perfmodel.latency import fit_step_model
from perfmodel.options.scenario import build_scenario
from perfmodel.sim import load_policy, simulate
from perfmodel.spec import Deployment, load_hardware, load_model
from perfmodel.workload import load_trace
from tests.released.surface import PARTS, V1

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")
RELEASES = sorted(Path(__file__).parent.glob("*.json"))
SCENARIO_KEYS = """
model = "llama-3.1-8b"
hardware = ["h100", "h200"]
tensor-parallel-size = "1,2"
ep = 1
preset = "vllm"
quantization = "fp8"
kv_cache_dtype = "auto"
max_num_batched_tokens = 1024
max_num_seqs = 64
block_size = 32
kv_tokens = 100000
gpu_memory_utilization = 0.8
max_model_len = 4096
no_prefix_caching = true
dram = "1GiB"
nvme = 0
replicas = 2
timings = "folder"
fitted = "bundle"
coverage = 0.9
traces = ["chatbot", "coder"]
columns = { input = "prompt" }
time_unit = "ms"
date_order = "dmy"
hash_block = 16
duration = "1m"
seed = 1
max_concurrency = 4
num_prompts = 40
length_spread = 0
tiers = 2
tier_mix = "gaussian"
slo = "2s,"
policies = "edf"
router = "round-robin"
gamma = "request"
tier2_share = 0.1
protect = 0.1
headroom = 0.1
headroom_decay = 0.5
adaptive_headroom = true
promote_after = "1s"
migration = false
migration_interval = "1s"
migration_threshold = 0.1
migration_pause = 0
exact = true
bound = false
objective = "tokens"
value = "tier0=2"
target = 0.9
price = 2
samples = 1
"""
POLICY = """
from perfmodel.policy import NONE, derive, part

@part
def route(sim, r):
    q, limits = sim.requests[r], sim.limits
    as_given = (
        (limits.chunk, limits.seats, limits.block_size, limits.kv_blocks) == (256, 8, 16, 100)
        and sim.clock.now_s == q.arrival_s
        and q.input_tokens == (32, 48, 16)[r]
        and q.class_index == q.tier == r % 2
        and 1.9 < q.ttft_limit_s < 2
        and q.tpot_limit_s == 0.5
        and q.preemptions == 0
    )
    idle = sim.replicas[2]
    is_idle = idle.waiting + idle.running + idle.decodes + idle.context == 0 and idle.last_admitted == NONE
    return 1 if as_given and is_idle else 0

@part
def order(sim, r):
    return 0, float(sim.requests[r].replica + sim.requests[r].pending)

mine = derive("fcfs", route=route, order=order)
"""


@pytest.mark.parametrize("part", PARTS)
def test_nothing_that_was_released_is_gone(part):
    released = {each for path in RELEASES for each in json.loads(path.read_text())[part]}
    assert released
    assert released - set(PARTS[part]()) == set()


def test_released_scenario_keys(tmp_path):
    (tmp_path / "all.toml").write_text(SCENARIO_KEYS)
    scenario = build_scenario({"scenario": tmp_path / "all.toml"}, searches=True)
    assert (scenario.listed("tp"), scenario.clients, scenario.prefix_caching) == ((1, 2), 4, False)


def test_a_policy_reads_the_released_fields(tmp_path):
    (tmp_path / "mine.py").write_text(POLICY)
    limits = {"chunk": 256, "max_batch": 8, "kv_tokens": 1600, "slo": "2s,500ms", "replicas": 3}
    result = perfmodel.compare(
        trace=V1 / "trace.csv", policy=f"{tmp_path}/mine.py:mine", no_bound=True, **limits
    )
    assert result.requests()["replica"].tolist() == [1, 1, 1]


def test_the_imports_that_the_docs_taught_work_together():
    deployment = Deployment(
        model=load_model("llama-3.1-70b"), hardware=load_hardware("gb200"), weights="nvfp4"
    )
    model, trace = fit_step_model(deployment), load_trace("chatbot", seed=0).first(5).sped_up(1.5)
    outcome = simulate(trace, deployment, model.table, load_policy("fcfs"), 2)
    assert model.gpu_table.step_s(decodes=1) < model.table.step_s(decodes=1) < outcome.ttft_s.min()
    assert np.all(outcome.queue_s + outcome.restore_s < outcome.e2e_s)
    assert set(outcome.replica) == {0, 1}
