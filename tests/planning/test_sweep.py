"""Sweeps on one thread, on several and on Dask; their cache; and how they end."""

import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

import perfmodel
from perfmodel.options.declared import Scenario
from perfmodel.planning import points
from perfmodel.planning.sweep import Sweep, one, together
from perfmodel.study.case import open_case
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
    monkeypatch.setattr(points, "code_digest", lambda package: "other")
    with pytest.raises(perfmodel.InputError, match="another version of perfmodel"):
        perfmodel.plan(**TINY, scheduler=scheduler)


def test_an_address_that_is_none_is_an_error():
    with pytest.raises(perfmodel.InputError, match="no Dask scheduler answers"):
        perfmodel.plan(**TINY, scheduler="nonsense://")


def test_an_interrupted_sweep_resumes(stored, computed, monkeypatch):
    whole = perfmodel.plan(**TINY)
    needed, run = set(computed), points.Job.run
    shutil.rmtree(stored)
    started = itertools.count()

    def interrupted(job):
        if next(started) >= 3:
            raise KeyboardInterrupt
        return run(job)

    with monkeypatch.context() as patch:
        patch.setattr(points.Job, "run", interrupted)
        with pytest.raises(KeyboardInterrupt):
            perfmodel.plan(**TINY, jobs=1)
    kept = {file.stem for file in stored.iterdir()}
    computed.clear()
    assert perfmodel.plan(**TINY) == whole
    assert len(kept) >= 2
    assert sorted(computed) == sorted(needed - kept)


def test_the_answer_does_not_depend_on_which_point_finishes_first(stored, monkeypatch):
    options = TINY | {"policy": ["fcfs", "edf", "sjf"], "chunk": [512, 1024], "dram": ["0", "1GiB"]}
    expected, run = perfmodel.plan(**options, jobs=1).to_dict(), points.Job.run
    for seed in range(3):
        shutil.rmtree(stored)

        def delayed(job, seed=seed):
            time.sleep(random.Random(f"{seed}{job.key}").random() / 20)
            return run(job)

        monkeypatch.setattr(points.Job, "run", delayed)
        assert perfmodel.plan(**options, jobs=8).to_dict() == expected


def test_a_search_goes_on_while_another_waits(monkeypatch):
    case, third_started = open_case(Scenario(**POISSON)), threading.Event()

    def compute(point):
        if point.case.replicas == 3:
            third_started.set()
        return {"waited": point.case.replicas != 1 or third_started.wait(60)}

    def search(*counts):
        for replicas in counts:
            found = yield from one(points.Simulation(replace(case, replicas=replicas), "fcfs"))
        return found["waited"]

    monkeypatch.setattr(points.Simulation, "compute", compute)
    assert Sweep(2).run("", together([search(1), together([]), search(2, 3)])) == [True, [], True]


def test_a_whole_run_answers_its_verdict(computed):
    case, sweep = open_case(Scenario(**POISSON)), Sweep(1)
    sweep.run("", one(points.Simulation(case, "fcfs")))
    for target in (0.001, 1.0):
        held = replace(case, scenario=case.scenario.model_copy(update={"target": target}))
        verdict = points.Verdict(held, "fcfs")
        assert Sweep(1).run("", one(verdict)) == verdict.given(verdict.compute())
    assert len(computed) == 1


def test_a_verdict_that_finishes_answers_the_whole_run(stored, computed):
    case = open_case(Scenario(**POISSON, replicas=16))
    assert Sweep(1).run("", one(points.Verdict(case, "fcfs"))) == {"meets": True}
    whole = Sweep(1).run("", one(points.Simulation(case, "fcfs")))
    assert len(computed) == 1
    assert whole == points.Simulation(case, "fcfs").compute()


def test_damaged_entries_are_computed_again(stored, computed):
    whole = perfmodel.plan(**TINY)
    entries = {file.stem for file in stored.iterdir()}
    # A verdict need not be computed again, since a whole run may answer it.
    files = [file for file in sorted(stored.iterdir()) if '"meets"' not in file.read_text()][:5]
    texts = [file.read_text() for file in files]
    damages = [texts[0][:50], "[]", "{}", texts[3].replace("result", "outcome"), texts[0]]
    for file, text in zip(files, damages, strict=True):
        file.write_text(text)
    computed.clear()
    assert perfmodel.plan(**TINY) == whole
    assert sorted(key for key in computed if key in entries) == [file.stem for file in files]


def test_workers_run_a_policy_file_as_it_is_now_and_report_its_faults():
    options = TINY | {"policy": "c++mine.py:mine", "jobs": 2}
    Path("c++mine.py").write_text(POLICY.format("r % len(sim.replicas)"))
    assert perfmodel.plan(**options).policies["c++mine.py:mine"].replicas > 1
    Path("c++mine.py").write_text(POLICY.format("len(sim.replicas)"))
    with pytest.raises(perfmodel.InputError, match="replica"):
        perfmodel.plan(**options)


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_ends_a_script_that_plans(stored, own_cache):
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
        script.send_signal(signal.SIGINT)
        try:
            assert script.communicate(timeout=60)[0] == "started\n"
        finally:
            script.kill()
    assert script.returncode == -signal.SIGINT


def test_a_dask_worker_that_dies_is_reported(scheduler):
    source = f"import os\nif os.getpid() != {os.getpid()}:\n    os._exit(1)\n"
    Path("mine.py").write_text(source + 'from perfmodel.policy import derive\nmine = derive("fcfs")\n')
    with pytest.raises(perfmodel.InputError, match="lost its workers"):
        perfmodel.plan(**TINY | {"policy": "mine.py:mine"}, scheduler=scheduler)
