"""The harness as its user meets it, on the CPU."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import perfmodel_profiling
import pytest
from perfmodel_profiling import ProfileError, kernels
from perfmodel_profiling.kernels import hardware, models, plan
from perfmodel_profiling.outputs import Provenance

from perfmodel.errors import InputError
from perfmodel.latency import fit_step_model
from perfmodel.options.declared import Scenario
from perfmodel.spec import (
    Deployment,
    Hardware,
    ModelShape,
    hardware_names,
    load_hardware,
    load_model,
    model_names,
)
from perfmodel.study.server import open_server

TINY = {"num_hidden_layers": 2, "hidden_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2}
TINY |= {"intermediate_size": 384, "vocab_size": 1000}
ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.filterwarnings("ignore:.*Was the machine busy")


def tiny_config(folder, **changes):
    (folder / "tiny.json").write_text(json.dumps(TINY | changes))
    return folder / "tiny.json"


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def run_bare(folder, arguments, without=()):
    """From a copy of the package, beside modules that hide the analysis stack."""
    shutil.copytree(
        Path(perfmodel_profiling.__file__).parent, folder / "perfmodel_profiling", dirs_exist_ok=True
    )
    for name in ("perfmodel", "pandas", "pydantic", "numpy", *without):
        (folder / f"{name}.py").write_text(f"raise ModuleNotFoundError('No {name}', name='{name}')")
    command = [sys.executable, "-m", "perfmodel_profiling", "kernels", *arguments.split()]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    pytest.importorskip("torch")
    folder = tmp_path_factory.mktemp("host")
    tiny_config(folder)
    done = run_bare(folder, "--device cpu --quick --model tiny.json --tp 2 --out out --json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["failures"] == []
    return folder / "out"


def test_a_bare_copy_times_every_family(profiled):
    tables = {path.stem: rows_of(path) for path in profiled.glob("*.csv")}
    assert tables.keys() == {
        "gemm",
        "norm",
        "all_reduce",
        *(f"{k}_attention" for k in ("prefill", "decode", "mixed")),
    }
    for row in (row for rows in tables.values() for row in rows):
        assert row["device"].startswith("CPU") and "torch" in row["libraries"] and row["kernel"]
        assert float(row["seconds"]) > 0 and float(row["spread"]) >= 0
    shapes = {(int(row["n"]), int(row["k"])) for row in tables["gemm"]}
    assert shapes == {(128, 128), (128, 64), (384, 128), (128, 192), (500, 128)}
    assert {(row["backend"], row["gpus"]) for row in tables["all_reduce"]} == {("gloo", "2")}


def test_the_folder_alone_fits_and_is_called_a_cpu(profiled):
    server = open_server(Scenario(timings=(str(profiled),)))
    deployment, model = server.deployment, server.step_model
    assert (deployment.model.name, deployment.hardware.name, deployment.tp) == ("tiny", "cpu", 2)
    assert deployment.weights == "bf16" and not deployment.offloads
    assert all(score.device.startswith("CPU") for score in model.kernels.values()) and "norm" in model.kernels
    notes = " ".join(model.notes)
    assert "of a CPU" in notes and "memory is assumed" in notes
    assert "roofline" not in notes and "left out" not in notes
    with pytest.raises(InputError, match="cannot stand for gb200"):
        fit_step_model(deployment.model_copy(update={"hardware": load_hardware("gb200")}), [profiled])


def test_ranks_time_an_all_to_all_that_the_fit_reads(tmp_path):
    pytest.importorskip("torch")
    experts = {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}
    kernels.run(tmp_path, quick=True, device="cpu", model=tiny_config(tmp_path, **experts), tp=1, dp=2)
    rows = rows_of(tmp_path / "all_to_all.csv")
    assert {(row["method"], row["gpus"], row["kernel"]) for row in rows} == {("gloo", "2", "gloo all_to_all")}
    assert [int(row["bytes"]) for row in rows] == [2 * 128 * 2 * 2**power for power in range(7)]
    server = open_server(Scenario(timings=(str(tmp_path),), backend="trtllm"))
    assert (server.deployment.dp, server.deployment.ep) == (2, 2)
    assert server.step_model.kernels["all_to_all"].device.startswith("CPU")
    # Each of two layers dispatches and combines.
    assert server.step_model.gpu_table.tokens(64) > 4 * min(float(row["seconds"]) for row in rows) / 2
    assert "Dispatch and combine use Gloo" in " ".join(server.step_model.notes)


def test_a_cpu_borrows_no_family_in_silence(profiled):
    deployment = open_server(Scenario(timings=(str(profiled),))).deployment
    given = [path for path in profiled.glob("*.csv") if path.stem != "all_reduce"]
    notes = " ".join(fit_step_model(deployment, given).notes)
    assert "no all_reduce rows. Those take the efficiencies of GPUs" in notes


def test_without_pytorch_it_previews_and_says_what_to_install(tmp_path):
    assert "14,336 x 8,192" in run_bare(tmp_path, "--out out --dry-run", ["torch"]).stdout
    done = run_bare(tmp_path, "--out out", ["torch"])
    assert done.returncode == 2 and "pip install torch" in done.stderr and not (tmp_path / "out").exists()


def test_without_a_gpu_the_error_names_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("torch").cuda, "is_available", lambda: False)
    with pytest.raises(ProfileError, match="--device cpu"):
        kernels.run(tmp_path)


def test_it_outlives_out_of_memory_and_resumes_after_an_interruption(tmp_path, monkeypatch, capsys):
    torch = pytest.importorskip("torch")
    from perfmodel_profiling.kernels import bench

    faults, built = {3: lambda: torch.empty(2**60, dtype=torch.uint8), 6: sys.exit}, []

    def time_on_cpu(build):
        built.append(build.args[1])
        faults.get(len(built), build)()
        return {"seconds": 1.0 * len(built), "spread": 0.0}

    monkeypatch.setattr(bench, "time_on_cpu", time_on_cpu)
    options = {"quick": True, "device": "cpu", "model": tiny_config(tmp_path), "tp": 1}
    with pytest.raises(SystemExit):
        kernels.run(tmp_path, **options)
    assert "1 gemm points could not be timed: out of memory" in capsys.readouterr().err
    assert [row["seconds"] for row in rows_of(tmp_path / "gemm.csv")] == ["1.0", "2.0", "4.0", "5.0"]
    summary = kernels.run(tmp_path, **options)
    assert summary["failures"] == [] and sum(summary["rows"].values()) == len(built) - 2
    assert built[6:8] == [built[2], built[5]]


def test_ranks_that_cannot_start_fail_their_points(monkeypatch):
    from perfmodel_profiling.kernels.all_reduce import Ranks

    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    with Ranks("cpu", 2) as ranks:
        first, second = (ranks.measure({"family": "all_reduce", "bytes": size}) for size in (2, 4))
    assert first == second == {"failure": "a rank ended early"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "llama-3.1-70"}, "Did you mean llama-3.1-70b"),
        ({"model": "absent.json"}, "Cannot read"),
        ({"tp": 3}, "Use a --tp of 1, 2, 4"),
        ({"dp": 2}, "no experts for its ranks"),
        ({"model": "qwen3-30b-a3b", "dp": 0}, "whole number from 1"),
        ({"tp": 0}, "Use a --tp of"),
        ({"device": "gpu"}, "cuda:N or cpu"),
        ({"weights": "int4"}, "is unknown"),
        ({"device": "cpu", "weights": ["fp8"]}, "No kernel for --weights fp8"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(ProfileError, match=message):
        kernels.run(tmp_path, dry_run=True, **options)


@pytest.mark.parametrize("change", [{"num_key_value_heads": 3}, {"head_dim": "64"}, {"kv_lora_rank": 8}])
def test_bad_configs(tmp_path, change):
    with pytest.raises(ProfileError, match=r"tiny\.json"):
        models.load_model(tiny_config(tmp_path, **change))


def assert_times_what_is_served(name):
    ours, theirs = models.load_model(name), load_model(name)
    assert ours.fields == theirs.model_dump(include=set(ours.fields))
    assert ours.fields.get("precision", "bf16") == theirs.precision
    for tp in (tp for tp in (1, 4, 16) if theirs.splits_over(tp)):
        deployment = Deployment.model_construct(model=theirs, tp=tp)
        assert set(ours.gemm_shapes(tp)) == {*((g.n, g.k) for g in deployment.gemms), theirs.head_gemm(tp)}
        assert ours.heads(tp)["kv_heads"] == theirs.kv_heads_per_gpu(tp)
    return ours, theirs


def test_the_catalogs_are_perfmodels():
    assert list(models.CATALOG) == model_names() and sorted(hardware.CATALOG_GPUS) == hardware_names()
    for name in model_names():
        assert_times_what_is_served(name)


def test_configs_read_as_in_perfmodel(shared_data):
    paths = sorted((shared_data / "model_configs").rglob("*.json"))
    assert paths
    for path in paths:
        try:
            load_model(path)
        except InputError:
            with pytest.raises(ProfileError):
                models.load_model(path)
        else:
            ours, theirs = assert_times_what_is_served(path)
            assert ModelShape.parse(ours.fields) == theirs


@pytest.mark.parametrize(
    ("device", "name"),
    [
        ("NVIDIA GB200", "gb200"),
        ("NVIDIA B200", "b200"),
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA H100 PCIe", "nvidia-h100-pcie"),
        ("NVIDIA GH200 480GB", "nvidia-gh200-480gb"),
        ("NVIDIA B200 MIG 1g.23gb", "nvidia-b200-mig-1g-23gb"),
    ],
)
def test_only_the_catalogs_own_parts_take_its_name(device, name):
    row = {"family": "gemm", "dtype": "bf16", "m": 1000, "n": 1000, "k": 1000, "seconds": 1e-5}
    found = hardware.describe(Provenance(device, "cuda", "", ""), 2**35, [row])
    if name in hardware_names():
        assert found == name
    else:
        gpu = Hardware.parse(found)
        assert (gpu.name, gpu.hbm_bytes) == (name, 2**35)
        assert (gpu.flops["bf16"], gpu.hbm_bytes_per_s) == pytest.approx((2 * 2e14, 2 * 6e11))


def test_too_few_gpus_skip_the_all_reduce_with_a_note():
    job = plan.job_for(models.load_model("qwen3-235b-a22b"), 4, "cuda", (), (), quick=False)
    points, notes = plan.points_for(job, plan.Abilities(gpus=1))
    assert "all_reduce" not in {point["family"] for point in points}
    assert len({json.dumps(point, sort_keys=True) for point in points}) == len(points)
    assert "needs 4 GPUs" in notes[0] and "Experts are not timed" in notes[1]


def test_the_slurm_job_runs_as_a_script(tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "OUT": str(tmp_path / "out"), "DRIVE": str(tmp_path)}
    command = ["bash", "slurm/gb200-tray.sbatch", "--dry-run"]
    done = subprocess.run(
        command, cwd=ROOT / "profiling", env=env, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0 and "llama-3.1-70b at TP 4" in done.stdout, done.stderr
