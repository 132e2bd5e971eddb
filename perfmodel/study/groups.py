"""Options that name a class or a priority tier."""

import math
from collections.abc import Sequence

import numpy as np

from perfmodel.errors import InputError, unknown_name
from perfmodel.options.declared import Scenario
from perfmodel.portable.slo import parse_slo
from perfmodel.spec import Slo
from perfmodel.workload import Trace
from perfmodel.workload.trace import Floats

_LEAST_VALUE, _MOST_VALUE = 1e-6, 1e6


def tier_names(scenario: Scenario, trace: Trace) -> dict[str, int]:
    """Every tier that may be named. One that --tiers draws may, even if no request fell in it."""
    tiers = range(scenario.tiers) if scenario.tiers else np.unique(trace.tier).tolist()
    return {f"tier{tier}": tier for tier in tiers if f"tier{tier}" not in trace.class_names}


def split_slos(scenario: Scenario, trace: Trace) -> tuple[Sequence[str], dict[int, Slo]]:
    """The texts of --slo that are for classes, and the limits of those that are for tiers."""
    tiers, texts, by_tier = tier_names(scenario, trace), [], {}
    for text in scenario.slo:
        name, slo = parse_slo(text) if "=" in text else (None, Slo())
        if name is None or name in trace.class_names:
            texts.append(text)
        elif name in tiers:
            by_tier[tiers[name]] = slo
        else:
            raise unknown_name("--slo class or tier", name, [*trace.class_names, *tiers])
    return texts, dict(sorted(by_tier.items()))


def parse_values(scenario: Scenario, trace: Trace) -> dict[str, float]:
    """What --value says that a request of each named class or tier is worth."""
    names, values = [*trace.class_names, *tier_names(scenario, trace)], dict[str, float]()
    for text in scenario.value:
        name, _, number = (part.strip() for part in text.rpartition("="))
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        if not (name and _LEAST_VALUE <= value <= _MOST_VALUE):
            raise InputError(
                f"--value {text!r}: write a class or tier and a number from {_LEAST_VALUE:g} to "
                f"{_MOST_VALUE:g}, such as tier0=4."
            )
        if name not in names:
            raise unknown_name("--value class or tier", name, names)
        if name in values:
            raise InputError(f"--value is given twice for {name}. Give one.")
        values[name] = value
    return values


def request_values(values: dict[str, float], trace: Trace) -> Floats:
    """For each request, the value of its class times that of its tier."""
    for_tiers = {name: value for name, value in values.items() if name not in trace.class_names}
    by_class = np.array([values.get(name, 1.0) for name in trace.class_names])
    by_tier = np.array([for_tiers.get(f"tier{tier}", 1.0) for tier in range(trace.tier.max() + 1)])
    return by_class[trace.class_index] * by_tier[trace.tier]
