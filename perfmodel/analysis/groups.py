"""Options that name a class or a priority tier."""

from collections.abc import Sequence

import numpy as np

from perfmodel.analysis.scenario import Scenario
from perfmodel.errors import unknown_name
from perfmodel.spec import Slo
from perfmodel.spec.slo import parse_slo
from perfmodel.workload import Trace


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
