"""A plan in words and tables, for the terminal and for its report."""

from __future__ import annotations

from typing import TYPE_CHECKING

from perfmodel.report.wording import Rows, counted, percent, seconds, size

if TYPE_CHECKING:
    from perfmodel.analysis.planning.obstacles import Shortfall, Unreachable
    from perfmodel.analysis.planning.results import Option, Plan, Recommendation
    from perfmodel.analysis.results import DeploymentSummary

STOCK = "stock vLLM"
_CAUSES = {
    "head-of-line": "waiting behind other requests",
    "restore": "getting their prefix back",
    "preemption": "being evicted",
    "compound": "several delays together",
    "tpot": "slow decoding",
    "infeasible": "limits that they would miss even alone",
    "rejected": "being too long to run",
}


def goal(plan: Plan) -> str:
    unit = "output tokens" if plan.objective == "tokens" else "requests"
    return f"{plan.target * 100:g}% of {unit} in every class"


def cluster(option: Option) -> str:
    gpu, tp = option.deployment.hardware, option.deployment.tp
    return f"{counted(option.gpus or 0, f'{gpu} GPU')} ({counted(option.replicas or 0, 'replica')} at TP{tp})"


def answer(plan: Plan) -> str:
    """One sentence."""
    best = plan.recommended
    if best is None:
        obstacles = [each for option in plan.options for each in option.unreachable]
        if all(option.unreachable for option in plan.options):
            return f"No number of GPUs meets the SLO for {goal(plan)}: {unreachable(obstacles[0])}"
        return f"No replica count that was tried meets the SLO for {goal(plan)}."
    who = STOCK if _is_stock(plan) else best.policy
    return f"You need {cluster(best)} with {who} to meet the SLO for {goal(plan)}."


def _is_stock(plan: Plan) -> bool:
    best, stock = plan.recommended, plan.recommended_stock
    return bool(best and stock and best.is_stock_policy and best.deployment == stock.deployment)


def _short(share: float) -> str:
    """Rounded down, so that a share under the target never reads as the target."""
    return percent(int(round(share * 1000, 6)) / 1000 or share)


def unreachable(obstacle: Unreachable) -> str:
    opening = f"at most {_short(obstacle.best_attainment)} of {obstacle.group} can"
    if obstacle.limit == "length":
        return f"{opening}, since the rest are too long for one replica."
    return (
        f"{opening}. Alone on an idle replica, it needs a {obstacle.limit.upper()} limit of "
        f"{seconds(obstacle.isolated_s)}, and has {seconds(obstacle.limit_s)}."
    )


def shortfall(failure: Shortfall) -> str:
    start, end = map(seconds, failure.period_s)
    when = (
        f"; {failure.period_share:.0%} of its misses arrive from {start} to {end}"
        if failure.period_s[1]
        else ""
    )
    return (
        f"On {counted(failure.replicas, 'replica')}, {failure.group} reaches {_short(failure.attainment)}, "
        f"mostly from {_CAUSES[failure.cause]}{when}."
    )


def _gpu_range(replicas: list[int | None], tp: int) -> str:
    known = sorted(count * tp for count in replicas if count)
    if not known:
        return "no count is enough"
    if None in replicas:
        return f"from {counted(known[0], 'GPU')} to no count being enough"
    return counted(known[0], "GPU") if known[0] == known[-1] else f"{known[0]:,} to {known[-1]:,} GPUs"


def doubts(option: Recommendation) -> list[str]:
    """Its two uncertainties, apart."""
    found, tp, lines = option.uncertainty, option.deployment.tp, []
    if found and found.traffic_replicas:
        kind = "other seed" if found.traffic_method == "seeds" else "resampling"
        counts = _gpu_range([option.replicas, *found.traffic_replicas], tp)
        lines.append(f"Traffic: {counts}, over this trace and {counted(len(found.traffic_replicas), kind)}.")
    if found and found.model_factors and found.model_replicas:
        low, high = found.model_factors
        counts = _gpu_range([option.replicas, *found.model_replicas], tp)
        lines.append(
            f"Latency model: {counts}, if real times are {low:.2f}-{high:.2f}x ours (its 90% interval)."
        )
    elif found:
        lines.append("Latency model: its error is not known for these timings.")
    return lines


def reasons(option: Recommendation) -> list[str]:
    """What stands behind one count."""
    lines = [shortfall(option.shortfall)] if option.shortfall else []
    if option.growth is not None:
        # Rounded down, since no more than that was seen to pass.
        tenths = int(round(option.growth * 1000, 6))
        share = f"{tenths / 10:g}%" if tenths < 100 else f"{tenths // 10:,}%"
        lines.append(f"It absorbs {share} more traffic." if tenths else "It has next to no room for growth.")
    if option.cost_per_hour and option.cost_per_million_tokens:
        lines.append(
            f"At your prices it costs {option.cost_per_hour:,.2f} an hour, or "
            f"{_money(option.cost_per_million_tokens)} a million good output tokens."
        )
    return lines + doubts(option)


def _money(amount: float) -> str:
    return f"{amount:,.2f}" if amount >= 1 else f"{amount:#.3g}"


def floor(plan: Plan) -> list[str]:
    if plan.floor_replicas is None or plan.recommended is None:
        return []
    gpus = counted(plan.floor_replicas * plan.deployment.tp, "GPU")
    such = " of this deployment" if plan.deployments > 1 else ""
    return [f"No scheduler can do it on fewer than {counted(plan.floor_replicas, 'replica')}{such} ({gpus})."]


def stock(plan: Plan) -> list[str]:
    best, option = plan.recommended, plan.recommended_stock
    if best is None or _is_stock(plan):
        return []
    policy = f"{best.policy} is {'' if best.is_stock_policy else 'not '}in stock vLLM."
    needs = f"needs {cluster(option)}" if option else "meets the target at no count that was tried"
    return [f"{policy} Stock vLLM (fcfs, no offload) {needs}."]


def serving(option: Option) -> list[str]:
    """What goes with its `vllm serve` flags."""
    checkpoint = f"CHECKPOINT is {option.deployment.model} in {option.deployment.weights}"
    if "--quantization" in option.serve_args:
        checkpoint += "; drop --quantization if its config.json names a method"
    lines = [f"{checkpoint}."]
    if option.router and (option.replicas or 0) > 1:
        lines.append(f"The count is for {option.router} routing among the replicas (--router).")
    if option.beyond_stock:
        lines.append(f"Beyond those flags it needs {'; '.join(option.beyond_stock)}.")
    return lines


def tier_savings(plan: Plan) -> list[str]:
    parts, policy, is_spare = [], "", True
    # From the bottom up: DRAM's saving is counted with NVMe gone, so it can go only if NVMe can.
    for tier, name in (("nvme", "NVMe"), ("dram", "DRAM")):
        if (each := plan.tier_savings.get(tier)) is None:
            continue
        gpus, policy = each.gpus_saved, each.policy
        is_spare = is_spare and gpus is not None and gpus <= 0
        if gpus is None:
            verdict = (
                "is needed at every count that was tried" if each.gpus_without is None else "is not needed"
            )
        elif gpus:
            verdict = f"{'saves' if gpus > 0 else 'costs'} {counted(abs(gpus), 'GPU')}"
        else:
            verdict = "saves no GPU" if is_spare else "alone saves no GPU"
        parts.append(f"{name} {verdict}" + (f" and can be left out (--{tier} 0)" if is_spare else ""))
    return [f"KV tiers, with {policy}: {'; '.join(reversed(parts))}."] if parts else []


def pruning(plan: Plan) -> str:
    """The front is of what was simulated, and a pruned deployment is dearer but may be faster."""
    if not plan.pruned:
        return "Pareto front of cost and median TPOT."
    return (
        f"Pareto front of cost and median TPOT. The bound ruled out {len(plan.pruned):,} of "
        f"{plan.deployments:,} deployments as dearer; --no-bound tries them too, as they may be faster."
    )


def setup(deployment: DeploymentSummary) -> str:
    """What a search varies."""
    tiers = "/".join(size(each) if each else "0" for each in (deployment.dram_bytes, deployment.nvme_bytes))
    offload = "no offload" if tiers == "0/0" else f"offload {tiers}"
    return f"{deployment.hardware} TP{deployment.tp}, chunk {deployment.chunk:,}, {offload}"


def option_rows(options: list[tuple[str, Option]], searched: bool) -> Rows:
    def cells(name: str, option: Option) -> dict[str, str]:
        failure, price = option.shortfall, option.cost_per_million_tokens
        fewer = f"{failure.group} {_short(failure.attainment)}, {failure.cause}" if failure else "-"
        return {
            "Policy": name,
            **({"Deployment": setup(option.deployment)} if searched else {}),
            "Replicas": f"{option.replicas:,}" if option.replicas else "none",
            "GPUs": f"{option.gpus:,}" if option.gpus else "-",
            **({"Per M tokens": _money(price) if price else "-"} if is_priced else {}),
            "Worst class": percent(min(option.class_attainment.values(), default=None)),
            "p50 TPOT": seconds(option.tpot_p50_s),
            "With one fewer": fewer
            if option.replicas or not failure
            else f"(at {failure.replicas:,}) {fewer}",
        }

    is_priced = any(option.cost_per_hour for _, option in options)
    rows = [cells(*each) for each in options]
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def policy_rows(plan: Plan) -> Rows:
    return option_rows([*plan.policies.items(), (STOCK, plan.stock)], plan.deployments > 1)


def pareto_rows(plan: Plan) -> Rows:
    return option_rows([(plan.options[at].policy, plan.options[at]) for at in plan.pareto], True)
