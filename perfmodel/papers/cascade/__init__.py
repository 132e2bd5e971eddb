"""The evaluation of Cascade (arXiv:2608.06557)."""

from perfmodel.papers.cascade.page import paper_page
from perfmodel.papers.cascade.result import judge
from perfmodel.papers.cascade.study import run_study
from perfmodel.papers.claims import Reproduction
from perfmodel.report.page import Blocks


def reproduce(quick: bool, out: str) -> tuple[Reproduction, Blocks]:
    result = judge(run_study(quick), quick, out)
    return result, paper_page(result)
