import json
import tomllib

import numpy as np
import pytest
import yaml

import perfmodel
from perfmodel.errors import InputError, PerfmodelWarning
from perfmodel.options.scenario import build_scenario
from perfmodel.serving import check
from perfmodel.serving.files import deploy_files
from perfmodel.serving.fleet import Fleet
from perfmodel.study.case import open_case
from perfmodel.workload import poisson_trace
from tests.serving.plans import SMALL, engine_arguments, plan, run, write_chats

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.errors.PerfmodelWarning")

ODD = "a'b\"c $(touch x) `touch x`\nPYTHON\n{{ 1 }} #: é,=\\"
LLAMA_8B = {"num_hidden_layers": 32, "hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8}
LLAMA_8B |= {"intermediate_size": 14336, "vocab_size": 128256}
MEASURING = """
import json, os, sys
after = dict(zip(sys.argv, sys.argv[1:]))
sent = [json.loads(line)["output_length"] for line in open(after["--dataset-path"])]
result = {"output_lens": sent, "ttfts": [0.001] * len(sent), "itls": [[0.001] * (n - 1) for n in sent]}
result |= {"errors": [""] * len(sent), "mean_ttft_ms": 1, "p99_ttft_ms": 1}
result |= {"mean_tpot_ms": 1, "p99_tpot_ms": 1}
exec(os.environ["CHANGE"])
json.dump(result, open(os.path.join(after["--result-dir"], after["--result-filename"]), "w"))
"""


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """A plan in which the model, the GPU, a class and every file have a name that needs quoting."""
    root = tmp_path_factory.mktemp("odd")
    (model := root / f"{ODD}.json").write_text(json.dumps(LLAMA_8B))
    (gpu := root / f"{ODD}.toml").write_text('base = "h100"\n')
    trace = write_chats(root / f"{ODD}.jsonl", (ODD, "code"))
    found = plan(root / ODD, model=model, hardware=gpu, trace=trace, spares=1, dram="64GiB")
    return found, root / ODD / "deploy"


def repeated(deploy):
    (only,) = (
        perfmodel.compare(scenario=deploy / "scenario.toml", no_bound=True).to_dict()["policies"].values()
    )
    return min(group["attainment"] for group in only["classes"].values())


def fleet_of(replicas=2, router="prefix-aware", **options):
    return Fleet(open_case(build_scenario(SMALL | {"preset": "vllm"} | options)), replicas, router)


def test_the_scenario_repeats_a_decision_whose_pace_and_slos_came_from_another_deployment(tmp_path):
    options = {"trace": "chatbot", "duration": "60s", "offered_load": 2.5, "replicas": 1, "target": 0.7}
    decision = plan(tmp_path, **options, chunk=[256, 2048], max_batch=64).decision
    assert decision.replicas > 1 and decision.attainment < 1
    assert repeated(tmp_path / "deploy") == decision.attainment


def test_the_scenario_finds_its_files_from_anywhere_after_they_all_move(tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    monkeypatch.chdir(tmp_path / "old")
    write_chats(tmp_path / "old" / "log.jsonl")
    decision = plan("out", trace="mine=log.jsonl", tiers=2, slo=["1s,", "tier0=,50ms"]).decision
    monkeypatch.chdir(tmp_path)
    deploy = (tmp_path / "old").rename(tmp_path / "new") / "out" / "deploy"
    assert repeated(deploy) == decision.attainment
    assert tomllib.loads((deploy / "scenario.toml").read_text())["slo"][-1] == "tier0=,0.05s"


def test_a_users_text_stays_text(odd):
    found, deploy = odd
    assert repeated(deploy) == found.decision.attainment
    arguments = engine_arguments(deploy / "serve.sh", ODD, "--api-key", ODD)
    assert arguments[:2] == ["serve", ODD] and arguments[-2:] == ["--api-key", ODD]
    workload, _ = yaml.safe_load_all((deploy / "kubernetes.yaml").read_text())
    assert workload["metadata"]["annotations"]["perfmodel/model"] == ODD
    assert workload["spec"]["template"]["spec"]["containers"][0]["args"][3:] == arguments[2:-2]
    done = run(deploy / "check.sh", "URL", ODD, vllm=MEASURING, CHANGE="")
    assert (done.returncode, done.stderr) == (0, "") and f"{ODD!r}: 100.00% met the SLO" in done.stdout
    assert not list(deploy.parents[1].rglob("x"))


@pytest.mark.parametrize(
    "change", ["result['ttfts'][0] = 99", "result['itls'][1] = [99]", "result['errors'][2] = 'Bad Request'"]
)
def test_the_check_fails_if_a_class_falls_short(odd, change):
    done = run(odd[1] / "check.sh", "URL", "CHECKPOINT", vllm=MEASURING, CHANGE=change)
    assert done.returncode == 1 and "95.00% met the SLO" in done.stdout and "does not hold" in done.stdout


def test_the_manifest_has_the_spares_and_the_memory_for_the_dram_tier(odd, tmp_path):
    found, deploy = odd
    workload, _ = yaml.safe_load_all((deploy / "kubernetes.yaml").read_text())
    assert workload["spec"]["replicas"] == found.decision.replicas + 1
    texts = deploy_files(
        fleet_of(trace="chatbot", duration="5s", dram="64GiB", offload="private"), {}, tmp_path
    )
    workload, service = yaml.safe_load_all(texts["kubernetes.yaml"])
    pod = workload["spec"]["template"]
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"memory": "96Gi", "nvidia.com/gpu": "1"}
    assert pod["spec"]["volumes"][0]["emptyDir"]["sizeLimit"] == "68Gi"
    router = yaml.safe_load(texts["router.yaml"])["router"]
    assert router["modelServers"]["matchLabels"] == service["spec"]["selector"] == pod["metadata"]["labels"]
    picker = yaml.safe_load(router["epp"]["pluginsCustomConfig"][router["epp"]["pluginsConfigFile"]])
    # A token's KV is 128 KiB.
    assert picker["plugins"][0]["parameters"]["lruCapacityPerServer"] == 64 * 2**30 // 2**17 // 64


@pytest.mark.parametrize(("most_ids", "block"), [(10**6, 16), (100, 128)])
def test_the_figures_are_those_of_the_file_that_is_sent(tmp_path, monkeypatch, most_ids, block):
    monkeypatch.setattr(check, "_MOST_IDS", most_ids)
    made = check.make_check(fleet_of(trace=write_chats(tmp_path / "log.jsonl"), load=30))
    assert made.block >= block
    (sent := tmp_path / "check.jsonl").write_text(check.requests_text(made))
    options = {"preset": "vllm", "replicas": 2, "policy": "fcfs", "no_bound": True, "time_unit": "s"}
    found = perfmodel.compare(**SMALL, **options, trace=sent, hash_block=made.block).to_dict()["policies"]
    for key, figure in made.figures.items():
        statistic, name, _ = key.split("_")
        assert figure.expected == pytest.approx(1e3 * found["fcfs"][f"{name}_s"][statistic])
        assert figure.low < figure.expected < figure.high


def test_a_long_workload_is_checked_on_its_busiest_stretch():
    trace = poisson_trace(1.0, 100, 10, 3000.0, 0)
    trace.input_tokens[(trace.arrival_s > 2000) & (trace.arrival_s < 2500)] = 1000
    busiest = check._busiest(trace)
    assert 590 < busiest.duration_s <= 600
    assert np.sum(busiest.input_tokens == 1000) == np.sum(trace.input_tokens == 1000)


def test_requests_beyond_the_models_context_are_named_and_not_sent(tmp_path):
    (log := tmp_path / "log.csv").write_text("arrival_s,input_tokens,output_tokens\n0,140000,5\n99,100,5\n")
    fleet = fleet_of(trace=log)
    with pytest.warns(PerfmodelWarning, match="reject 1 requests that the plan serves"):
        assert deploy_files(fleet, {}, tmp_path)["check.jsonl"].count("\n") == 1


def test_files_that_no_longer_apply_go_and_a_users_own_stay(tmp_path):
    trace, deploy = write_chats(tmp_path / "log.jsonl"), tmp_path / "deploy"

    def names(**options):
        plan(tmp_path, trace=trace, **options)
        return {path.name for path in deploy.glob("*")}

    always = {"scenario.toml", "serve.sh", "kubernetes.yaml", "check.sh", "check.jsonl"}
    assert names(spares=1, router="prefix-aware") == always | {"router.yaml"}
    assert names(spares=1, router="round-robin") == always | {"nginx.conf"}
    assert names(slo="1us,1us") == set() and not deploy.exists()
    deploy.mkdir()
    for name in ("serve.sh", "check.jsonl"):
        (deploy / name).write_text("mine")
        with pytest.raises(InputError, match="would be replaced"):
            names()
        (deploy / name).rename(deploy / f"my-{name}")
    assert names(slo="1us,1us") == {"my-serve.sh", "my-check.jsonl"}
