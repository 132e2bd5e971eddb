"""What an editor, a type checker and `help` see of the options."""

import inspect
from pathlib import Path

import pytest
import typer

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
