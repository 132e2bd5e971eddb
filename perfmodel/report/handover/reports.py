"""Each command's report, from its result to its files."""

from dataclasses import replace
from pathlib import Path

from perfmodel.analysis.ceiling import Ceiling
from perfmodel.analysis.comparison import Comparison
from perfmodel.analysis.planning.chart_data import Charts
from perfmodel.analysis.planning.results import Plan
from perfmodel.analysis.scenario import Scenario
from perfmodel.report.handover.case_pages import ceiling_page, comparison_page
from perfmodel.report.handover.command import rebuilding_words
from perfmodel.report.handover.plan_page import plan_page
from perfmodel.report.handover.writing import write_report


def write_plan(plan: Plan, charts: Charts, scenario: Scenario, out: Path) -> None:
    page = plan_page(plan, charts, rebuilding_words("plan", scenario, out))
    write_report(page, plan.to_dict(), out, "plan")


def write_comparison(result: Comparison, charts: Charts, scenario: Scenario, out: Path) -> None:
    """Like --json, it leaves out the second load that the terminal's tables may show."""
    page = comparison_page(result, charts, rebuilding_words("compare", scenario, out))
    write_report(page, replace(result, overload=None).to_dict(), out, "compare")


def write_ceiling(result: Ceiling, charts: Charts, scenario: Scenario, out: Path) -> None:
    page = ceiling_page(result, charts, rebuilding_words("bound", scenario, out))
    write_report(page, replace(result, overload=None).to_dict(), out, "bound")
