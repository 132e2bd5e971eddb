"""Compiled code is the source as it stands. tests/durability checks its cache on a small function."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from numba.core import event

from perfmodel.sim import POLICIES
from tests.sim.scenarios import rows, scenario, tiered

SCRIPT = """
import json
from numba.core import event
from tests.sim.test_compiling import results

with event.install_recorder("numba:compile") as compiles:
    found = results()
print(json.dumps([found, len(compiles.buffer)]))
"""
SEEDS = [0, 3, 4, 8]


def results():
    cases = [make(seed) for seed in SEEDS for make in (scenario, tiered)]
    return [rows(case.run(policy)).tobytes().hex() for policy in POLICIES for case in cases]


def in_a_new_process(**environment):
    """The results, and how much was compiled."""
    done = subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", "-c", SCRIPT],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_plain_python_gives_the_compiled_result():
    assert in_a_new_process(NUMBA_DISABLE_JIT="1") == [results(), 0]


def test_a_second_process_compiles_nothing():
    first = results()
    assert in_a_new_process() == [first, 0]


def test_every_part_lies_in_the_folder_whose_sources_key_the_cache():
    parts = [function for policy in POLICIES.values() for _, function in policy.functions]
    assert all(part.__module__.startswith("perfmodel.sim.") for part in parts)


def test_settings_of_different_types_share_one_compiled_engine():
    real = replace(scenario(0), tier2_share=0.0).run("fcfs")
    with event.install_recorder("numba:compile") as compiles:
        whole = replace(scenario(0), tier2_share=0).run("fcfs")
    assert not compiles.buffer
    assert rows(whole).tobytes() == rows(real).tobytes()
