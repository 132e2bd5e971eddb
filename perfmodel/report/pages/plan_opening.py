"""The first screen of a plan's report. It is for whoever signs the order, so it has no jargon."""

from perfmodel.planning.choices import Decision
from perfmodel.planning.results import Plan
from perfmodel.report.page import Answer, Blocks, Fact
from perfmodel.report.pages import decision as words
from perfmodel.report.pages import splits
from perfmodel.report.pages.plan_options import precision
from perfmodel.report.wording import amount, counted, engine, money, seconds, unit
from perfmodel.serving.plugin import CAVEAT


def opening(plan: Plan, warnings: int) -> Blocks:
    promise = f"{plan.target * 100:g}% of {unit(plan.objective)} of every kind"
    if (decision := plan.decision) is None:
        yield Answer(
            "Do not order yet: nothing that we tried, and that you can install today, is fast enough."
        )
        yield f"The goal was to serve {promise} within their time limits. {_traffic(plan)}"
        return
    yield Answer(f"You need {words.ordered(decision, splits.hardware(decision))}.")
    yield f"In simulation, that serves at least {promise} within their time limits. {_traffic(plan)}"
    if lasting := words.lasting(plan, decision):
        yield f"Warning: {lasting}"
    if decision.is_plugged:
        yield _plugin(decision)
    yield from (_cost(decision), _growth(decision), _sureness(decision), _runner_up(plan, decision))
    caution = f"Before you order, have an engineer read the warning{'s' * (warnings > 1)} below."
    yield " ".join(filter(None, [_reserve(decision), _software(decision), caution if warnings else ""]))


def _plugin(decision: Decision) -> str:
    line = "That count needs perfmodel's plug-in, which chooses who is served first."
    wait = f"The longest wait for an answer to begin is {seconds(decision.worst_ttft_s)}"
    if (stock := decision.stock) is None:
        return f"{line} Without it, nothing that we tried was enough. {wait}. {CAVEAT}"
    cost = f", for {money(stock.cost_per_month)} a month" if stock.cost_per_month else ""
    return (
        f"{line} Without it, you need {words.ordered(stock, splits.hardware(stock))}{cost}. "
        f"{wait} with it, and {seconds(stock.worst_ttft_s)} without. {CAVEAT}"
    )


def _traffic(plan: Plan) -> str:
    trace = plan.trace
    pace = f"{counted(trace.requests, 'request')} at once"
    if trace.duration_s:
        pace = f"{amount(trace.requests / trace.duration_s)} requests a second on average"
    return f"The traffic is {pace}{', and is generated, not recorded' if trace.synthetic else ''}."


def _cost(decision: Decision) -> Fact:
    if decision.cost_per_month and decision.cost_per_hour:
        note = f"At your prices: {money(decision.cost_per_hour)} an hour, day and night, for the GPUs alone."
        return Fact("Monthly cost", money(decision.cost_per_month), note)
    if decision.total_gpus is None:
        return Fact("Monthly cost", "Not known", "No order has the room for growth that was asked for.")
    return Fact("Monthly cost", "No price given", "Give the hourly price of a GPU (--price) to see the bill.")


def _growth(decision: Decision) -> Fact:
    label = "Room for growth"
    if decision.total_gpus and decision.margin > (decision.growth or 0):
        return Fact(label, words.growth_share(decision.margin), "The order covers this much more traffic.")
    if decision.growth is None:
        return Fact(label, "Not known", "This traffic has no pace to raise.")
    bare = ", before the reserve is used" if words.has_reserve(decision) else ""
    if decision.growth < 0.001:
        return Fact(label, "Next to none", f"More traffic may make answers late{bare}.")
    return Fact(
        label, words.growth_share(decision.growth), f"This much more traffic was still served in time{bare}."
    )


def _sureness(decision: Decision) -> Fact:
    if not decision.gpus_range:
        return Fact("How sure", "Not known", "Our error is not known for this server. Test before you order.")
    bare = ", before the reserve" if words.has_reserve(decision) else ""
    note = f"The real need{bare}, with 90% confidence: real GPUs may be faster or slower than we predict."
    if decision.gpus_range[1] is None:
        note += " At the slow end, no number is enough with this set-up."
    return Fact("How sure", words.span(decision.gpus_range), note)


def _runner_up(plan: Plan, decision: Decision) -> Fact:
    if (other := decision.runner_up) is None:
        if plan.search or decision.searched > 1:
            return Fact("Runner-up", "None found", "The search found no second choice.")
        return Fact(
            "Runner-up",
            "None tried",
            "Only one set-up was sized. A search (--search) may find a cheaper one.",
        )
    ours, theirs = decision.deployment, other.deployment
    if precision(theirs) != precision(ours):
        note = "It holds the model at another precision, so the quality of answers may differ."
    elif theirs.hardware != ours.hardware:
        note = "The same model on another kind of GPU."
    elif theirs.backend != ours.backend:
        note = f"The same kind of GPU, with {engine(theirs)} instead of {engine(ours)}."
    elif bool(other.pools) != bool(decision.pools):
        jobs = "some read prompts and others write" if other.pools else "all read prompts and write"
        note = f"The same kind of GPU, where {jobs} answers."
    elif theirs.gpus != ours.gpus:
        note = f"The same kind of GPU, with {theirs.gpus} for each copy of the model instead of {ours.gpus}."
    else:
        note = "The same kind of GPU, with other settings."
    if other.is_plugged != decision.is_plugged:
        note += f" It {'needs' if other.is_plugged else 'is counted without'} the plug-in."
    cost = f"{money(other.cost_per_month)} a month. " if other.cost_per_month else ""
    count = words.if_unsearched(other, decision).capitalize() + words.ordered(other, splits.hardware(other))
    return Fact("Runner-up", count, cost + note)


def _reserve(decision: Decision) -> str:
    line = words.reserve(decision).replace("lost replicas", "failed copies of the model")
    line = line.replace("lost replica", "failed copy of the model")
    if not decision.failure:
        return line
    verdict = "still met" if decision.failure.meets_target else "missed, as What to run explains"
    return f"{line} We simulated that failure at the busiest time, and the goal was {verdict}."


def _software(decision: Decision) -> str:
    line = f"It runs on {engine(decision.deployment)}, as it can be installed today"
    if decision.pools:
        line = f"Some of the GPUs read prompts, and the others write answers. {line}"
    if not decision.needs:
        return f"{line}."
    *others, last = (need.partition(",")[0] for need in decision.needs)
    line += f", with {' and '.join(filter(None, [', '.join(others), last]))}."
    plain = decision.load_balancer
    if decision.router in (None, words.ROUND_ROBIN):
        return line
    if plain is None:
        return f"{line} With an ordinary load balancer instead, no number of GPUs that we tried was enough."
    count = words.if_unsearched(plain, decision) + words.ordered(plain)
    return f"{line} With an ordinary load balancer instead, you need {count}."
