"""Compiled code is the source as it stands: each run here is a fresh process on a copy of the package."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

import perfmodel
from perfmodel.sim import POLICIES
from tests.sim.scenarios import rows, scenario, tiered

SCRIPT = """
import json, sys
from numba.core import event
from tests.sim.scenarios import rows, scenario, tiered

policies, seeds = json.loads(sys.argv[1])
with event.install_recorder("numba:compile") as compiles:
    cases = [make(seed) for seed in seeds for make in (scenario, tiered)]
    results = [rows(case.run(policy)).tobytes().hex() for policy in policies for case in cases]
print(json.dumps([results, len(compiles.buffer)]))
"""
SEEDS = [0, 3, 4, 8]


def results_here(policies):
    cases = [make(seed) for seed in SEEDS for make in (scenario, tiered)]
    return [rows(case.run(policy)).tobytes().hex() for policy in policies for case in cases]


def run_in(folder, policies, **environment):
    """The results, and whether anything was compiled."""
    done = subprocess.run(
        [sys.executable, "-B", "-W", "error::RuntimeWarning", "-c", SCRIPT, json.dumps([policies, SEEDS])],
        cwd=folder,
        env=os.environ
        | {"PERFMODEL_CACHE_DIR": str(folder / "cache"), "PYTHONPATH": str(folder)}
        | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    results, compiles = json.loads(done.stdout)
    return results, compiles > 0


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copy")
    for source in (Path(perfmodel.__file__).parent, Path(__file__).parents[1]):
        shutil.copytree(source, folder / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    return folder


@pytest.fixture(scope="module")
def first_run(copy):
    return run_in(copy, ["sjf"])


@contextmanager
def edited(path, old, new):
    source = path.read_text()
    assert source.count(old) == 1
    path.write_text(source.replace(old, new))
    try:
        yield
    finally:
        path.write_text(source)


def test_plain_python_gives_the_compiled_result(copy):
    assert run_in(copy, list(POLICIES), NUMBA_DISABLE_JIT="1") == (results_here(POLICIES), False)


def test_only_the_first_run_compiles(copy, first_run):
    assert first_run == (results_here(["sjf"]), True)
    assert run_in(copy, ["sjf"]) == (results_here(["sjf"]), False)


def test_an_edited_policy_changes_the_next_run(copy, first_run):
    key = "float(sim.requests[r].input_tokens)"
    with edited(copy / "perfmodel/sim/policies/baselines.py", key, f"-{key}"):
        assert run_in(copy, ["sjf"])[0] != first_run[0]


def test_an_edited_callee_in_another_file_changes_the_next_run(copy, first_run):
    comparison = "key_of(sim, r) < key_of(sim, other)"
    with edited(copy / "perfmodel/sim/queues.py", comparison, comparison.replace("<", ">")):
        assert run_in(copy, ["sjf"])[0] != first_run[0]


def test_one_process_runs_settings_of_different_types():
    whole, real = (replace(scenario(0), tier2_share=share).run("fcfs") for share in (0, 0.0))
    assert rows(whole).tobytes() == rows(real).tobytes()
