import subprocess
import sys

import pytest

import perfmodel

HEAVY = {"numba", "pyarrow", "pandas", "scipy", "xgboost", "matplotlib", "perfmodel.planning"}


def run(script, *words):
    return subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)


def test_a_warm_prediction_loads_nothing_heavy_and_draws_no_trace():
    script = "import sys, perfmodel.cli\n{}\ntry: perfmodel.cli.main()\nfinally: print(*sys.modules)"
    no_traces = "from perfmodel.workload import synthetic; del synthetic.generate_class"
    first, second = (run(script.format(line), "predict", "--input", "4096") for line in ("", no_traces))
    assert second.returncode == 0, second.stderr
    *answer, modules = second.stdout.splitlines()
    assert answer == first.stdout.splitlines()[:-1]
    assert not HEAVY & set(modules.split())


@pytest.mark.parametrize(
    "change", [{"duration": "30s"}, {"request_class": "coder"}, {"slo": ["chatbot=1s,50ms", "coder=2s,50ms"]}]
)
def test_the_cached_limit_follows_what_decides_it(change):
    assert perfmodel.predict(4096, **change).ttft_limit_s != perfmodel.predict(4096).ttft_limit_s


@pytest.mark.parametrize("module", ["typer", "rich", "pydantic", "numpy"])
def test_ctrl_c_during_an_import_prints_nothing(module):
    script = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(event, arguments):
    if event == "import" and arguments[0].startswith("{module}"):
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
from perfmodel.cli import main
main()
"""
    done = run(script, "list")
    assert (done.returncode, done.stderr.strip()) == (130, "")
