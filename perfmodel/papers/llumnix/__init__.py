"""The evaluation of K-tier Llumnix (arXiv:2608.16336)."""

from perfmodel.papers.claims import Reproduction
from perfmodel.papers.llumnix.page import paper_page
from perfmodel.papers.llumnix.result import judge
from perfmodel.papers.llumnix.study import run_study
from perfmodel.report.page import Blocks


def reproduce(quick: bool, out: str) -> tuple[Reproduction, Blocks]:
    result = judge(run_study(quick), quick, out)
    return result, paper_page(result)
