"""Rewrites the report on KV tiers for agent traffic: `python -m perfmodel.report.ship_agentic DATA OUT`."""

import sys
from functools import cache, partial
from pathlib import Path

from perfmodel.errors import collected_warnings
from perfmodel.options.scenario import build_scenario
from perfmodel.report.folder import Folder
from perfmodel.report.pages.agentic import OPTIONS, SEEDS, SETUPS, SIZES, TARGET, agentic_page
from perfmodel.study.case import open_case, paced_trace
from perfmodel.study.comparison import Comparison, chosen_policies, compare_policies
from perfmodel.workload import describe_trace


def main(data: str, out: str) -> None:
    folder = Folder(Path(out) / "agentic", "make reports", unsigned={"README.md": "# What KV tiers"})
    options = OPTIONS | {"trace": str(Path(data) / "traces" / OPTIONS["trace"]), "no_bound": True}

    @cache
    def run(setup: str, seed: int, replicas: int) -> Comparison:
        scenario = build_scenario(options | SETUPS[setup] | {"seed": seed, "replicas": replicas})
        policies = chosen_policies(scenario)
        return compare_policies(open_case(scenario, policies=policies), policies, False)

    def fewest(setup: str, seed: int, start: int) -> int:
        """A size that meets the target where one replica fewer does not."""
        at, replicas = partial(run, setup, seed), start
        while at(replicas).policies["fcfs"].attainment < TARGET:
            replicas += 1
        while replicas > 1 and at(replicas - 1).policies["fcfs"].attainment >= TARGET:
            replicas -= 1
        return replicas

    # The page's limits say what these warn of.
    with collected_warnings():
        curves = {setup: [run(setup, 0, replicas) for replicas in SIZES] for setup in SETUPS}
        needed = {}
        for setup in SETUPS:
            start = fewest(setup, 0, SIZES[0])
            needed[setup] = [run(setup, seed, fewest(setup, seed, start)) for seed in range(SEEDS)]
        facts = describe_trace(paced_trace(build_scenario(options)))
    folder.write(agentic_page(facts, curves, needed))


if __name__ == "__main__":
    main(*sys.argv[1:])
