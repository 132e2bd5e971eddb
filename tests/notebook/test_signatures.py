"""What an editor, a type checker and `help` see of the options."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from perfmodel_profiling import HARNESSES, cli

import perfmodel
from perfmodel.cli import app
from perfmodel.options import keywords
from perfmodel.options.write_keywords import keywords_module
from perfmodel.spec.base import plain_key

FUNCTIONS = {"bound": "upper_bound", "trace show": "show_trace", "trace export": "export_trace"}
FUNCTIONS |= {
    name: name for name in ("fit", "predict", "compare", "plan", "capacity", "validate", "calibrate")
}


def test_the_keywords_are_those_that_are_declared():
    assert Path(keywords.__file__).read_text("utf-8") == keywords_module(), "Run `make docs`."


@pytest.mark.parametrize("command", FUNCTIONS)
def test_every_flag_is_a_parameter(command):
    found = typer.main.get_command(app)
    for word in command.split():
        found = found.commands[word]
    flags = {plain_key(flag) for each in found.params for flag in each.opts} - {"json", "class"}
    parameters = inspect.signature(getattr(perfmodel, FUNCTIONS[command])).parameters
    assert flags <= parameters.keys()
    assert ("spares" in parameters) == (command == "plan")
    assert all(each.kind is not each.VAR_KEYWORD for each in parameters.values())


def test_profile_names_the_keywords_of_every_harness():
    taken = {name for each in HARNESSES for name in inspect.signature(cli.harness(each).run).parameters}
    assert inspect.signature(perfmodel.profile).parameters.keys() == taken | {"harness"}


def test_profile_takes_none_for_the_default(tmp_path):
    plain = perfmodel.profile("kernels", tmp_path, dry_run=True)
    assert perfmodel.profile("kernels", tmp_path, dry_run=True, tp=None, model=None) == plain
    assert perfmodel.profile("kernels", tmp_path, dry_run=True, tp=2) != plain


@pytest.mark.parametrize(
    ("harness", "options", "cause"),
    [("endpoint", {}, "needs the option url"), ("transfer", {"tp": 2}, "Unknown option 'tp'")],
)
def test_profile_names_an_option_that_is_missing_or_out_of_place(tmp_path, harness, options, cause):
    with pytest.raises(perfmodel.InputError, match=cause):
        perfmodel.profile(harness, tmp_path, dry_run=True, **options)


def test_profile_loads_none_of_the_analysis_stack():
    script = "import sys; from perfmodel import profile; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "perfmodel.harnesses" in modules
    assert not {"numpy", "pydantic", "perfmodel.api"} & set(modules)
