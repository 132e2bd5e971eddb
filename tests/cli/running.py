"""Runs commands in this process, so that the fits and the compiled engine load once."""

import csv
import json
import shlex
from pathlib import Path

from typer.testing import CliRunner

from perfmodel.cli import app

HEADER = ("arrival_s", "input_tokens", "output_tokens")
SHORT = "--trace mixed --duration 10s"
FCFS = "compare --policy fcfs --no-bound"


def run(command, status=0):
    result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == status, f"perfmodel {command}\n{result.output}"
    return result


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    value = json.loads(text, parse_constant=refuse)
    assert isinstance(value, dict)
    return value


def answer(command):
    return strict_json(run(f"{command} --json").stdout)


def refusal(command):
    result = run(command, status=2)
    assert result.stdout == ""
    return result.stderr


def write_trace(rows, more_columns=(), name="trace.csv"):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([(*HEADER, *more_columns), *rows])
    return name


def read_rows(name):
    with Path(name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def untimed(policy):
    return {key: value for key, value in policy.items() if key != "engine_s"}
