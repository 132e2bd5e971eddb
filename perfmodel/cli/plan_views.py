"""What `plan` prints for people."""

from __future__ import annotations

from typing import TYPE_CHECKING

from perfmodel.cli.terminal import say, table
from perfmodel.report import plan_wording as words
from perfmodel.report import wording
from perfmodel.report.wording import seconds

if TYPE_CHECKING:
    from perfmodel.analysis.planning.results import Plan, Recommendation

_MOST_CLASSES = 20


def plan(result: Plan) -> None:
    for line in (words.answer(result), *words.floor(result), *words.stock(result)):
        say(line, "bold")
    trace = result.trace
    say(f"  {wording.deployment_line(result.deployment)}")
    say(f"  {wording.limits_line(result.deployment)}")
    say(f"  {wording.trace_line(trace)}")
    table(words.policy_rows(result))
    if result.deployments > 1 and result.pareto:
        say()
        say(words.pruning(result))
        table(words.pareto_rows(result))
    best, stock = result.recommended, result.recommended_stock
    if best:
        _details("Recommended", best, words.tier_savings(result))
    if best and stock and (stock.policy, stock.deployment) != (best.policy, best.deployment):
        _details("Stock vLLM", stock, [])
    limits = [*result.slos.items(), *((f"tier{tier}", slo) for tier, slo in result.tier_slos.items())]
    rows = ([name, seconds(slo.ttft_s), seconds(slo.tpot_s)] for name, slo in limits[:_MOST_CLASSES])
    table([["Class", "TTFT limit", "TPOT limit"], *rows])


def _details(title: str, option: Recommendation, more: list[str]) -> None:
    say()
    say(f"{title}: {words.cluster(option)}, {option.policy}", "bold")
    for line in (*words.reasons(option), *more):
        say(f"  {line}")
    say(f"  vllm serve CHECKPOINT {' '.join(option.serve_args)}")
    for line in words.serving(option):
        say(f"  {line}")
