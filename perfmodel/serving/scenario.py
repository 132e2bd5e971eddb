"""The scenario file with which `compare` repeats a choice."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from perfmodel.options.declared import OPTIONS, ROLES
from perfmodel.options.scenario import FORMAT_VERSION
from perfmodel.spec import Slo, hardware_names, model_names
from perfmodel.study.case import Case
from perfmodel.workload import trace_names
from perfmodel.workload.storage import split_label


def scenario_text(case: Case, options: Mapping[str, Any], folder: Path) -> str:
    """For a file in `folder`. The pace and the SLOs are spelled out, since their defaults follow the GPUs."""
    keys = {key for key, option in OPTIONS.items() if "compare" in option.commands} | {"target"}
    values = case.scenario.model_dump(include=keys, exclude_defaults=True) | dict(options)
    if values.pop("offered_load", None):
        values["load"] = float(case.speed)
    slos = case.slos | {f"tier{tier}": slo for tier, slo in case.tier_slos.items()}
    values["slo"] = [f"{name}={_limits(slo)}" for name, slo in slos.items()]

    def trace(text: str) -> str:
        label, name = split_label(text)
        place = str(name) if name in trace_names() else _seen_from(folder, str(name))
        return f"{label}={place}" if label else place

    locators: dict[str, Callable[[str], str]] = {
        "model": lambda name: name if name.lower() in model_names() else _seen_from(folder, name),
        "hardware": lambda name: name if name.lower() in hardware_names() else _seen_from(folder, name),
        "fitted": lambda name: _seen_from(folder, name),
        "timings": lambda name: _seen_from(folder, name),
        "trace": trace,
    }
    values = {key: value for key, value in values.items() if value is not None}
    pools = {role: dict(values[role]) for role in ROLES if role in values}
    for table in (values, *pools.values()):
        for key in locators.keys() & table.keys():
            value, locate = table[key], locators[key]
            table[key] = locate(value) if isinstance(value, str) else list(map(locate, value))
    return tomli_w.dumps({"format_version": FORMAT_VERSION} | values | pools)


def _limits(slo: Slo) -> str:
    return ",".join(
        "" if limit == float("inf") else f"{float(limit)!r}s" for limit in (slo.ttft_s, slo.tpot_s)
    )


def _seen_from(folder: Path, name: str) -> str:
    """Relative, so that a project's folder can move. A name that is no path, such as a Hub id, stays."""
    path = Path(os.path.expanduser(name)).absolute()
    if not os.path.exists(path):
        return name
    # A file that is a link keeps its own name, from which a class or a model takes its name.
    path = path.parent.resolve() / path.name
    # A comma would part a list, unless the path is found from wherever the command runs.
    return str(path) if "," in str(path) else os.path.join(".", os.path.relpath(path, folder.resolve()))
