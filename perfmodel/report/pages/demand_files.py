"""A plan over time, as the files in deploy/ need it."""

from datetime import timedelta

from perfmodel.planning.demand.results import DemandPlan
from perfmodel.serving.scaling import Scalers
from perfmodel.sim import Autoscaler


def scalers_of(demand: DemandPlan) -> Scalers:
    autoscalers = {
        each.role: Autoscaler(
            each.target, each.min_replicas, each.max_replicas, stabilization_s=each.stabilization_s
        )
        for each in demand.autoscalers
    }
    daily = {
        role: [
            (each.at_s, each.decode_replicas or 0 if role == "decode" else each.replicas)
            for each in demand.daily.orders
        ]
        for role in autoscalers
        if demand.daily
    }
    return Scalers(autoscalers, daily, demand.origin)


def schedule_csv(demand: DemandPlan) -> str:
    """The replicas that are ready in each window. No cell holds a user's text."""
    rows = [
        {
            "start_s": f"{step.start_s:.12g}",
            "date": demand.origin and (demand.origin + timedelta(seconds=step.start_s)).isoformat(),
            "rate": "" if step.is_gap else f"{step.rate:.6g}",
            "replicas": step.replicas,
            "decode_replicas": step.decode_replicas,
            "gpus": step.gpus,
        }
        for step in demand.schedule
    ]
    names = [name for name, cell in rows[0].items() if cell is not None]
    lines = [names, *([str(row[name]) for name in names] for row in rows)]
    return "".join(",".join(cells) + "\n" for cells in lines)
