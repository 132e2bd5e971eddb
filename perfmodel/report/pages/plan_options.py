"""Words and tables for all that a plan simulated, and for what fell short."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from perfmodel.report import wording
from perfmodel.report.pages import splits
from perfmodel.report.wording import KV_TIERS, at_most, counted, money, percent, seconds, size
from perfmodel.spec.hardware import ENDPOINT_HARDWARE

if TYPE_CHECKING:
    from perfmodel.planning.choices import PoolChoice
    from perfmodel.planning.results import Option, Plan
    from perfmodel.planning.shortfall import Shortfall, Unreachable
    from perfmodel.study.results import DeploymentSummary

LARGE_COUNT = 20
"""Assumed: from this many replicas up, the luck of routing alone can move a count by one."""
_CAUSES = {
    "head-of-line": "waiting behind other requests",
    "restore": "getting their prefix back",
    "preemption": "being evicted",
    "back-pressure": "a prefill pool stalled by a full decode pool",
    "decode-wait": "waiting for room in the decode pool",
    "transfer": "sending their KV between the pools",
    "compound": "several delays together",
    "tpot": "slow decoding",
    "infeasible": "limits that they would miss even alone",
    "rejected": "being too long to run",
}


def is_noise(more_gpus: int, fewer_gpus: int, deployment: DeploymentSummary) -> bool:
    return more_gpus - fewer_gpus <= deployment.gpus and more_gpus >= LARGE_COUNT * deployment.gpus


def goal(plan: Plan) -> str:
    return f"{plan.target * 100:g}% of {wording.unit(plan.objective)} in every class"


def layout(deployment: DeploymentSummary) -> str:
    return ", ".join(deployment.layout)


def precision(deployment: DeploymentSummary) -> str:
    if deployment.hardware == ENDPOINT_HARDWARE:
        return "as profiled"
    return f"{deployment.weights} weights, {deployment.kv_dtype} KV"


def offload(deployment: DeploymentSummary) -> str:
    kv_tiers = (("DRAM", deployment.dram_bytes), ("NVMe", deployment.nvme_bytes))
    return " and ".join(f"{size(each)} {name}" for name, each in kv_tiers if each) or "no offload"


def setup(deployment: DeploymentSummary) -> str:
    """What a search varies."""
    weights = "" if deployment.hardware == ENDPOINT_HARDWARE else f" {deployment.weights}"
    return (
        f"{deployment.hardware}{weights} {layout(deployment)}{wording.with_engine(deployment)}, "
        f"chunk {deployment.chunk:,}, batch {deployment.max_batch:,}, {offload(deployment)}"
    )


def setups(found: splits.Deployed) -> str:
    """That of each pool."""
    if not found.pools:
        return setup(found.deployment)
    return "; ".join(f"{role} {setup(pool.deployment)}" for role, pool in found.pools.items())


def no_decision(plan: Plan) -> str:
    """One sentence."""
    if plan.recommended:
        return f"Nothing that can be installed today met the SLO for {goal(plan)}."
    if all(option.unreachable for option in plan.options):
        where = "the deployments tried" if plan.search or plan.deployments > 1 else "this deployment"
        return f"No number of GPUs meets the SLO for {goal(plan)}, given {where} and our step times."
    return f"No replica count that was tried meets the SLO for {goal(plan)}."


def nearest(plan: Plan) -> list[tuple[str, str]]:
    """Where there is no decision: the best candidate, what holds it back, and what to do about that."""
    best = plan.stock if plan.recommended else plan.options[0]
    rows = [("Nearest", f"{best.policy} on {setups(best)}.")]
    remedy = "Loosen the limits (--slo), or lower --target or --chunk."
    if best.pools and any(best.count.case.scenario.pool(role).replicas for role in best.pools):
        remedy = "Leave `replicas` out of --prefill and --decode to have them sized, or loosen --slo."
    if best.unreachable:
        rows.append(("", unreachable(best.unreachable[0])))
        remedy = "More replicas cannot help. " + (
            "Raise --max-model-len or the KV capacity, or lower --target."
            if best.unreachable[0].limit == "length"
            else "Loosen that limit (--slo), lower --target, or try a faster GPU (--hardware)."
        )
    elif best.shortfall:
        rows.append(("", shortfall(best.shortfall, best.pools)))
    rows.append(("Remedy", remedy + ("" if plan.search else " --search tries other deployments.")))
    if (other := plan.recommended) and other.replicas and other.gpus:
        quantiles = (
            group["ttft_quantiles_s"] for group in other.count.tried[other.replicas]["groups"].values()
        )
        worst_s = max((each[-1] for each in quantiles if each), default=None)
        needs = f" Needs {'; '.join(other.beyond_stock)}." if other.beyond_stock else ""
        meets = f"{other.policy} meets it on {counted(other.gpus, 'GPU')} ({setups(other)})"
        rows.append(("Upside", f"{meets}, worst TTFT {seconds(worst_s)}.{needs}"))
    return rows


def unreachable(found: Unreachable) -> str:
    opening = f"At most {at_most(found.best_attainment)} of {found.group} can meet the SLO"
    if found.limit == "length":
        return f"{opening}, since the rest are too long for one replica."
    return (
        f"{opening}. Alone on an idle replica, it needs a {found.limit.upper()} limit of "
        f"{seconds(found.isolated_s)}, and has {seconds(found.limit_s)}."
    )


def shortfall(failure: Shortfall, pools: Mapping[str, PoolChoice] | None = None) -> str:
    replicas = wording.replica_count(failure.replicas, pools["decode"].replicas if pools else None)
    start, end = map(seconds, failure.period_s)
    share = percent(failure.period_share, decimals=0)
    when = f"; {share} of its misses arrive from {start} to {end}" if failure.period_s[1] else ""
    return (
        f"On {replicas}, {failure.group} reaches {percent(failure.attainment)}, "
        f"mostly from {_CAUSES[failure.cause]}{when}."
    )


def held_back(plan: Plan) -> str:
    """Cascade budgets each prompt for a full batch, so it needs such a batch to leave room for prefill."""
    for name, each in plan.policies.items():
        if name.startswith("cascade") and each.deployment.is_crowded:
            return f"A full batch takes the whole token budget, which is unfair to {name}: lower --max-batch."
    return ""


def kv_tier_savings(plan: Plan) -> str:
    """A count that falls when a tier is removed is chance, so no tier is said to cost GPUs."""
    parts, policy, is_spare = [], "", True
    chosen = plan.decision.deployment if plan.decision else None
    # From the bottom up: DRAM's saving is counted with NVMe gone, so it can go only if NVMe can.
    for kv_tier in ("nvme", "dram"):
        if (each := plan.tier_savings.get(kv_tier)) is None:
            continue
        saved, without, policy = each.gpus_saved, each.gpus_without, each.policy
        is_spare = is_spare and saved is not None and saved <= 0
        if without is None:
            verdict = "is needed at every count that was tried"
        elif saved is None or saved <= 0:
            verdict = "saves no GPU" if is_spare else "alone saves no GPU"
        elif is_noise(without, without - saved, plan.deployment):
            verdict = "makes no clear difference"
        else:
            verdict = f"saves {counted(saved, 'GPU')}"
        # The decision's count was simulated with its own tiers, and its command has their flags.
        can_go = is_spare and not (chosen and getattr(chosen, f"{kv_tier}_bytes"))
        parts.append(f"{KV_TIERS[kv_tier]} {verdict}{' and can be left out' if can_go else ''}")
    return f"With {policy}, {'; '.join(reversed(parts))}." if parts else ""


def option_row(option: Option) -> dict[str, str | None]:
    failure, price = option.shortfall, option.cost_per_million_tokens
    fewer = f"{failure.group} {percent(failure.attainment)}, {failure.cause}" if failure else "-"
    counts = [pool.replicas for pool in option.pools.values()] if option.pools else [option.replicas]
    return {
        "Policy": option.policy,
        "Deployment": setups(option),
        "Replicas": " + ".join(f"{count:,}" for count in counts) if option.replicas else "none",
        "GPUs": f"{option.gpus:,}" if option.gpus else "-",
        "An hour": None,
        "Per M tokens": money(price) if price else None,
        "Worst class": percent(min(option.class_attainment.values(), default=None)),
        "p50 TPOT": seconds(option.tpot_p50_s),
        "With one fewer": fewer if option.replicas or not failure else f"(at {failure.replicas:,}) {fewer}",
    }


def policy_rows(plan: Plan) -> Iterable[dict[str, str | None]]:
    stock = wording.stock(plan.stock.deployment)
    for name, option in ((stock, plan.stock), *plan.policies.items()):
        if name == stock or (option.policy, option.deployment) != (plan.stock.policy, plan.stock.deployment):
            yield option_row(option) | {"Policy": name}
