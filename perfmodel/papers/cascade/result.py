"""The reproduction: the study, its aggregates and the verdicts."""

from dataclasses import dataclass

from perfmodel.papers.cascade.aggregates import Aggregate, aggregate
from perfmodel.papers.cascade.grid_claims import GRID
from perfmodel.papers.cascade.other_claims import SWEEPS, UNLOADED
from perfmodel.papers.cascade.study import SETTINGS, Study
from perfmodel.papers.claims import Reproduction


@dataclass(frozen=True)
class CascadeReproduction(Reproduction):
    aggregates: dict[str, dict[str, Aggregate]]
    """By setting and policy, over all models and traces."""
    study: Study


def judge(study: Study, quick: bool, out: str) -> CascadeReproduction:
    return CascadeReproduction(
        paper="cascade",
        quick=quick,
        out=out,
        claims=[claim for checklist in (UNLOADED, GRID, SWEEPS) for claim in checklist.check(study)],
        assumptions=study.assumptions,
        aggregates={setting: aggregate(study.points(setting)) for setting in SETTINGS},
        study=study,
    )
