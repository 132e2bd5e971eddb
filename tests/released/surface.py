"""What a program can see of perfmodel: flags, signatures and JSON keys.

The output of this script under each release is kept beside it.
"""

import contextlib
import inspect
import json
import re
import shlex
import tempfile
from pathlib import Path
from pkgutil import resolve_name

import typer
from typer.testing import CliRunner

import perfmodel
from perfmodel.cli import app

V1 = Path(__file__).parent / "v1"
TAUGHT = [
    *("perfmodel.policy:derive", "perfmodel.policy:part", "perfmodel.sim:simulate"),
    *("perfmodel.latency:fit_step_model", "perfmodel.latency.import_timings:main"),
    *(f"perfmodel.spec:{name}" for name in ("Deployment", "load_hardware", "load_model")),
    *(f"perfmodel.workload:{name}" for name in ("describe_trace", "export_trace", "load_trace")),
]
TRAFFIC = "--request-rate 30 --input-len 2000 --output-len 50 --duration 5s --tiers 2"
LIMITS = "--slo 500ms,40ms --slo tier0=400ms,40ms"
COMMANDS = [
    "list",
    "fit",
    "predict --input 3000 --slo 2s,",
    f"trace show {TRAFFIC}",
    f"trace export {TRAFFIC} --out trace.csv",
    f"bound {TRAFFIC} {LIMITS} --replicas 1 --value tier0=2",
    f"compare {TRAFFIC} {LIMITS} --policy fcfs --requests-out requests.csv",
    f"plan {TRAFFIC} {LIMITS} --policy fcfs --samples 1 --chunk 512,64 --price 2",
    f"plan {TRAFFIC} --slo 1ms, --policy fcfs",
    f"validate {shlex.quote(str(V1 / 'summary.csv'))}",
    f"calibrate {shlex.quote(str(V1 / 'summary.csv'))} --out bundle",
]


def flags(command=None, name="perfmodel"):
    command = command or typer.main.get_command(app)
    for each in command.params:
        kind = "switch" if getattr(each, "is_flag", False) else "list" if each.multiple else "value"
        # A list also takes one value.
        yield from (f"{name} {flag} {k}" for flag in each.opts for k in {kind, kind.replace("list", "value")})
    for word, inner in getattr(command, "commands", {}).items():
        yield from flags(inner, f"{name} {word}")


def harness_flags():
    from perfmodel_profiling import HARNESSES, cli

    for name in HARNESSES:
        yield from (f"{name}({each})" for each in inspect.signature(cli.harness(name).run).parameters)


def arguments():
    public = [f"perfmodel:{name}" for name in perfmodel.__all__ if name.islower()]
    for name in public + TAUGHT:
        yield name
        for at, each in enumerate(inspect.signature(resolve_name(name)).parameters.values()):
            if each.kind is not each.VAR_KEYWORD:
                yield f"{name}({each.name}=)"
            if each.kind is each.POSITIONAL_OR_KEYWORD:
                yield f"{name}({each.name} in place {at})"


def key_paths(value, path):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from key_paths(item, f"{path}.{key}")
    for item in value if isinstance(value, list) else ():
        yield from key_paths(item, f"{path}[]")


def json_keys():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for command in COMMANDS:
            result = CliRunner().invoke(app, [*shlex.split(command), "--json"], catch_exceptions=False)
            assert result.exit_code == 0, result.output
            yield from key_paths(json.loads(result.stdout), re.match(r"(trace )?\w+", command)[0])
        yield from (f"requests.csv {name}" for name in Path("requests.csv").read_text().split()[0].split(","))


def names():
    yield from (f"{kind} {name}" for kind, listed in perfmodel.catalog().items() for name in listed)


PARTS = {part.__name__: part for part in (flags, harness_flags, arguments, json_keys, names)}

if __name__ == "__main__":
    print(json.dumps({name: sorted(set(part())) for name, part in PARTS.items()}, indent=0))
