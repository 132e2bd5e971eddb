"""Sweeps in one process, in several and on Dask; their cache; and how they end."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import perfmodel
from perfmodel.analysis.planning import points
from tests.planning.cases import POISSON, QUICK

TINY = POISSON | QUICK | {"duration": "3s", "samples": 1}
POLICY = """
from perfmodel.policy import derive, part

@part
def route(sim, r):
    return {}

mine = derive("fcfs", route=route)
"""


@pytest.fixture(scope="module")
def scheduler():
    distributed = pytest.importorskip("distributed")
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "threads_per_worker": 1,
        "memory_limit": 0,
    }
    with distributed.LocalCluster(n_workers=2, **settings) as cluster:
        yield cluster.scheduler_address


def test_serial_parallel_and_dask_runs_are_identical(stored, scheduler):
    texts = set()
    for way in ({"jobs": 1}, {"jobs": 2}, {"scheduler": scheduler}):
        texts.add(json.dumps(perfmodel.plan(**TINY | {"policy": ["fcfs", "priced"]}, **way).to_dict()))
        shutil.rmtree(stored)
    assert len(texts) == 1


def test_a_dask_worker_with_other_code_is_refused(scheduler, monkeypatch):
    monkeypatch.setattr(points, "_code_digest", lambda: "other")
    with pytest.raises(perfmodel.InputError, match="another version of perfmodel"):
        perfmodel.plan(**TINY, scheduler=scheduler)


def test_an_address_that_is_none_is_an_error():
    with pytest.raises(perfmodel.InputError, match="no Dask scheduler answers"):
        perfmodel.plan(**TINY, scheduler="nonsense://")


def test_an_interrupted_sweep_resumes(stored, computed, monkeypatch):
    whole = perfmodel.plan(**TINY)
    needed, compute = computed.copy(), points.Simulation.compute
    shutil.rmtree(stored)
    computed.clear()

    def interrupted(point):
        if len(computed) == 5:
            raise KeyboardInterrupt
        return compute(point)

    with monkeypatch.context() as patch:
        patch.setattr(points.Simulation, "compute", interrupted)
        with pytest.raises(KeyboardInterrupt):
            perfmodel.plan(**TINY)
    computed.clear()
    assert perfmodel.plan(**TINY) == whole
    assert computed == needed[4:]


def test_damaged_entries_are_computed_again(stored, computed):
    whole = perfmodel.plan(**TINY)
    files = sorted(stored.iterdir())
    texts = [file.read_text() for file in files]
    damages = [texts[0][:50], "[]", "{}", texts[3].replace("attainment", "attained"), texts[0]]
    for file, text in zip(files, damages, strict=False):
        file.write_text(text)
    computed.clear()
    assert perfmodel.plan(**TINY) == whole
    assert sorted(computed) == [file.stem for file in files[:5]]


def test_workers_run_a_policy_file_as_it_is_now_and_report_its_faults():
    options = TINY | {"policy": "c++mine.py:mine", "jobs": 2}
    Path("c++mine.py").write_text(POLICY.format("r % len(sim.replicas)"))
    assert perfmodel.plan(**options).policies["c++mine.py:mine"].replicas > 1
    Path("c++mine.py").write_text(POLICY.format("len(sim.replicas)"))
    with pytest.raises(perfmodel.InputError, match="replica"):
        perfmodel.plan(**options)


def test_a_worker_that_dies_is_reported():
    source = f"import os\nif os.getpid() != {os.getpid()}:\n    os._exit(1)\n"
    Path("mine.py").write_text(source + 'from perfmodel.policy import derive\nmine = derive("fcfs")\n')
    with pytest.raises(perfmodel.InputError, match="lost its workers"):
        perfmodel.plan(**TINY | {"policy": "mine.py:mine"}, jobs=2)


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_a_script_needs_no_main_guard_and_ctrl_c_leaves_no_worker(stored, own_cache):
    options = TINY | {"samples": 20, "duration": "10m", "jobs": 2}
    Path("script.py").write_text(
        "import signal, perfmodel\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"print('started', flush=True)\nperfmodel.plan(**{options})\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([sys.executable, "script.py"], env=own_cache, **pipes) as script:
        while not any(stored.glob("[!.]*")):
            assert script.poll() is None
            time.sleep(0.05)
        workers = psutil.Process(script.pid).children(recursive=True)
        script.send_signal(signal.SIGINT)
        try:
            # Every worker holds the pipe open for as long as it lives.
            assert script.communicate(timeout=60)[0] == "started\n"
        finally:
            for worker in workers:
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
    assert len(workers) >= 2
    assert script.returncode == -signal.SIGINT
