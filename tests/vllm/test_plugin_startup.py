"""What the plug-in needs, and what it says as a server starts."""

import json
import subprocess
import sys
from copy import copy
from pathlib import Path

import pytest
from vllm.v1.core.sched.scheduler import Scheduler

from perfmodel.errors import InputError
from perfmodel.estimators.bundle import load_bundle
from perfmodel.portable.stored import table_to_dict
from perfmodel.serving.vllm.fitted import step_table
from tests.vllm.harness import Sent, replay_on, scheduler_for
from tests.vllm.replica import DEPLOYMENT, FOLDER, PLUGIN, TABLE, plugin, plugin_config, prompt, stock

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests" / "released" / "v1"
SENT = [Sent(0, prompt(r, 2000), 2, extra_args={"ttft_limit_s": 9 - r}) for r in range(3)]

# vLLM itself imports much, so a stand-in takes its place.
WITH_NUMPY_ALONE = """
import sys
from pathlib import Path
from unittest.mock import MagicMock

ALLOWED = {*sys.stdlib_module_names, "numpy", "perfmodel", "perfmodel_profiling"}

class OnlyNumpy:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] not in ALLOWED:
            raise ModuleNotFoundError(name)

for name in sys.argv[2:]:
    sys.modules[name] = MagicMock(AsyncScheduler=object)
sys.meta_path.insert(0, OnlyNumpy())

from perfmodel.portable.budgets import work_s
from perfmodel.serving.vllm import CascadeScheduler, fitted

config = MagicMock(**{"scheduler_config.max_num_batched_tokens": 512, "scheduler_config.max_num_seqs": 128})
fitted._differences = lambda compared: ""
print(work_s(fitted.open_fitted(Path(sys.argv[1]), config, "").predictor, 0, 0.0, 0, 512))
"""


@pytest.fixture
def warnings(monkeypatch):
    logged = []
    monkeypatch.setattr(
        "perfmodel.serving.vllm.scheduler.logger.warning", lambda _, text: logged.append(text)
    )
    monkeypatch.setattr(
        "vllm.platforms.current_platform.get_device_name", lambda: "NVIDIA GB200", raising=False
    )
    return logged


def as_fitted(deployment=DEPLOYMENT, **settings):
    config = plugin_config(deployment, **settings)
    config.model_config = copy(config.model_config)
    config.model_config.quantization, config.cache_config.cache_dtype = "modelopt_fp4", "fp8"
    return config


def edited(folder, change):
    stored = json.loads((FOLDER / "bundle.json").read_text())
    change(stored)
    (folder / "bundle.json").write_text(json.dumps(stored))
    return str(folder)


def test_it_loads_a_bundle_with_numpy_alone():
    modules = [name for name in sys.modules if name.partition(".")[0] == "vllm"]
    command = [sys.executable, "-c", WITH_NUMPY_ALONE, str(FOLDER), *modules]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == pytest.approx(TABLE.step_s(chunks=[(512, 0)]))


@pytest.mark.parametrize("folder", [FOLDER, RELEASED / "bundle", RELEASED / "calibrated"])
def test_its_step_times_are_the_simulators(folder):
    bundle, stored = load_bundle(folder), json.loads((folder / "bundle.json").read_text())
    expected = bundle.step_model.run_as(bundle.deployment).table
    assert table_to_dict(step_table(stored["step_model"])) == table_to_dict(expected)


def test_a_released_bundle_serves():
    scheduler = plugin(bundle=str(RELEASED / "bundle"))
    first, second, third = (each.first_token_s for each in replay_on(scheduler, SENT, TABLE))
    assert third < second < first


def test_a_matching_bundle_starts_without_a_warning(warnings):
    scheduler_for(as_fitted(), PLUGIN)
    assert warnings == []


def test_other_differences_are_named_in_a_warning(warnings, monkeypatch):
    monkeypatch.setattr("vllm.platforms.current_platform.get_device_name", lambda: "NVIDIA B200")
    scheduler = plugin(DEPLOYMENT.model_copy(update={"chunk": 2048, "max_batch": 256}))
    (message,) = warnings
    for words in ("tokens 512, not 2048", "seqs 128, not 256", "gb200, not NVIDIA B200", "nvfp4, not bf16"):
        assert words in message
    assert replay_on(scheduler, SENT, TABLE) != replay_on(stock(), SENT, TABLE)


def test_an_untested_version_is_a_warning(warnings, monkeypatch):
    monkeypatch.setattr("vllm.__version__", "0.351.0")
    scheduler_for(as_fitted(), PLUGIN)
    assert warnings == ["perfmodel's scheduler: It was tested with vLLM 0.35, and this is 0.351.0."]


def test_a_vllm_that_lacks_a_hook_keeps_its_own_order(warnings, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(Scheduler, "_next_waiting_queue")
        scheduler = scheduler_for(as_fitted(), PLUGIN)
    assert "has no _next_waiting_queue" in warnings[0]
    assert replay_on(scheduler, SENT, TABLE) == replay_on(stock(), SENT, TABLE)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda stored: stored["deployment"].update(tp=8), "fitted for TP 8, not 4"),
        (lambda stored: stored["deployment"]["model"].update(layers=126), "layers 126, not 80"),
        (lambda stored: stored["deployment"]["model"].update(kv_heads=64), "KV heads 64, not 8"),
        (lambda stored: stored.update(latency_model=None), "holds no latency estimators"),
        (lambda stored: stored.update(format_version=9), "Upgrade perfmodel"),
        (lambda stored: stored.update(deployment=[]), "is damaged"),
        (lambda stored: stored["step_model"].pop("table"), "is damaged: it has no 'table'"),
    ],
)
def test_a_wrong_bundle_is_refused(tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        plugin(bundle=edited(tmp_path, change))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"bundle": "nowhere"}, "nowhere holds no bundle.json"),
        ({"bundle": None, "slo": None}, "cascade policy needs bundle and slo, as in --additional-config"),
        ({"policy": "edf", "slo": None}, "edf policy needs slo"),
        ({"policy": "efd"}, "Did you mean 'edf'"),
        ({"bundel": "x"}, "Did you mean 'bundle'"),
        ({"slo": "2,50"}, "not a time with a unit"),
        ({"slo": 2}, "slo takes text"),
        ({"slo": "chat=2s,50ms"}, "cannot name a class"),
        ({"tier2_share": 5}, "from 0 to 1"),
        ({"restore_gb_per_s": 0}, "more than zero"),
    ],
)
def test_wrong_settings_are_refused(settings, cause):
    with pytest.raises(InputError, match=f"^perfmodel's scheduler: .*{cause}"):
        plugin(**settings)


@pytest.mark.parametrize(
    ("name", "value"), [("enable_chunked_prefill", False), ("max_num_inflight_kv_loads", 4)]
)
def test_flags_that_would_undo_cascade_are_refused(name, value):
    config = plugin_config()
    setattr(config.scheduler_config, name, value)
    with pytest.raises(InputError, match=name.replace("_", "-")):
        scheduler_for(config, PLUGIN)
