"""What scales a fleet: KEDA's objects for an autoscaler and for a daily schedule."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from typing import Any

import yaml

from perfmodel.serving.fleet import NAME, Fleet
from perfmodel.serving.gauges import GAUGES
from perfmodel.serving.needs import nodes_of
from perfmodel.sim import Autoscaler

PROMETHEUS = "http://prometheus-operated.monitoring.svc:9090"
"""The Service that the Prometheus operator makes, in its usual namespace."""
_SCRAPE_S = 5
_DAY_MINUTES = 1440

Orders = Sequence[tuple[float, int]]
"""From each time on, in seconds, that many replicas are asked for. They repeat every day."""


@dataclass(frozen=True)
class Scalers:
    """By the role of each pool."""

    autoscalers: Mapping[str, Autoscaler]
    daily: Mapping[str, Orders]
    """Empty where there is no daily schedule."""
    origin: datetime | None
    """The date of the orders' time 0. Without one, that is taken for midnight."""


def autoscaler_objects(fleet: Fleet, scalers: Scalers) -> str:
    objects = [_autoscaled(fleet, role, each) for role, each in scalers.autoscalers.items()]
    # Dynamo's operator has its own pods scraped.
    return yaml.safe_dump_all(objects + [_pod_monitor(fleet)] * (not fleet.case.is_split), sort_keys=False)


def schedule_objects(fleet: Fleet, scalers: Scalers) -> str:
    clock = scalers.origin.time() if scalers.origin else time()
    shift_s = 3600 * clock.hour + 60 * clock.minute + clock.second
    objects = (_scheduled(fleet, role, orders, shift_s) for role, orders in scalers.daily.items())
    return yaml.safe_dump_all(objects, sort_keys=False)


def _scaled_object(fleet: Fleet, role: str, counts: Sequence[int], behavior: Any, triggers: Any) -> Any:
    """Both files give it one name, so that applying either replaces the other."""
    if fleet.case.is_split:
        version, kind, name = "nvidia.com/v1beta1", "DynamoGraphDeploymentScalingAdapter", f"{NAME}-{role}"
    elif nodes_of(fleet.deployment) > 1:
        version, kind, name = "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", f"{NAME}-group"
    else:
        version, kind, name = "apps/v1", "Deployment", NAME
    spec = {
        "scaleTargetRef": {"apiVersion": version, "kind": kind, "name": name},
        "minReplicaCount": min(counts),
        "maxReplicaCount": max(counts),
        "advanced": {"horizontalPodAutoscalerConfig": {"behavior": behavior}},
        "triggers": triggers,
    }
    return {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "metadata": {"name": name},
        "spec": spec,
    }


def _rules(window_s: float, period_s: float, **most: float) -> dict[str, Any]:
    """In one period, the count changes by at most the larger of so many `Pods` and so many `Percent`."""
    policies = [{"type": kind, "value": int(n), "periodSeconds": int(period_s)} for kind, n in most.items()]
    return {"stabilizationWindowSeconds": int(window_s), "selectPolicy": "Max", "policies": policies}


def _autoscaled(fleet: Fleet, role: str, hpa: Autoscaler) -> Any:
    behavior = {
        "scaleUp": _rules(0, hpa.sync_s, Percent=hpa.scale_up_percent, Pods=hpa.scale_up_pods),
        "scaleDown": _rules(hpa.stabilization_s, hpa.sync_s, Percent=100),
    }
    metadata = {
        "serverAddress": PROMETHEUS,
        "query": _query(fleet, role),
        "threshold": f"{hpa.target:.6g}",
        # By default, a metric that is missing reads as no requests, and the fleet would shrink.
        "ignoreNullValues": "false",
    }
    trigger = {"type": "prometheus", "metricType": "AverageValue", "metadata": metadata}
    return _scaled_object(fleet, role, [hpa.min_replicas, hpa.max_replicas], behavior, [trigger])


def _query(fleet: Fleet, role: str) -> str:
    """The pool's requests, running or waiting."""
    if not fleet.case.is_split:
        return " + ".join(
            f'sum({name}{{app="{NAME}"}})' for name in GAUGES[fleet.deployment.backend_name].names
        )
    # Dynamo's gauge is alike for every engine, and counts requests that wait for their KV too.
    labels = f'dynamo_endpoint="generate",pod=~"{NAME}-(.*-)?{role}-.*"'
    return f"sum(dynamo_component_inflight_requests{{{labels}}})"


def _pod_monitor(fleet: Fleet) -> Any:
    endpoint = {
        "port": "http",
        "path": GAUGES[fleet.deployment.backend_name].path,
        "interval": f"{_SCRAPE_S}s",
    }
    spec = {
        "selector": {"matchLabels": {"app": NAME}},
        "podTargetLabels": ["app"],
        "podMetricsEndpoints": [endpoint],
    }
    kind = {"apiVersion": "monitoring.coreos.com/v1", "kind": "PodMonitor"}
    return kind | {"metadata": {"name": NAME}, "spec": spec}


def _scheduled(fleet: Fleet, role: str, orders: Orders, shift_s: float) -> Any:
    counts = [max(count, 1) for _, count in orders]
    changes = [at for at in range(len(orders)) if counts[at] != counts[at - 1]]
    starts_s = [orders[at][0] + shift_s for at in changes]
    triggers = []
    for at, start_s, end_s in zip(
        changes, starts_s, [*starts_s[1:], *(s + 86_400 for s in starts_s[:1])], strict=True
    ):
        # Cron has whole minutes, and of triggers that overlap, the highest count holds.
        first, last = math.floor(start_s / 60), math.ceil(end_s / 60)
        triggers += _crons(first, last, counts[at])
    # The HPA would otherwise wait five minutes to shrink, at most double in a step, and ignore 10%.
    at_once = _rules(0, Autoscaler.sync_s, Pods=max(counts)) | {"tolerance": "0"}
    behavior = {
        "scaleUp": at_once,
        "scaleDown": _rules(0, Autoscaler.sync_s, Percent=100) | {"tolerance": "0"},
    }
    return _scaled_object(fleet, role, counts, behavior, triggers or _crons(0, _DAY_MINUTES, counts[0]))


def _crons(first: int, last: int, count: int) -> list[Any]:
    """From one minute to another. KEDA refuses a trigger that ends at the time of day when it starts."""
    if last - first >= _DAY_MINUTES:
        middle = (first + last) // 2
        return _crons(first, middle, count) + _crons(middle, last, count)
    start, end = (f"{minute % 60} {minute % _DAY_MINUTES // 60} * * *" for minute in (first, last))
    metadata = {"timezone": "Etc/UTC", "start": start, "end": end, "desiredReplicas": str(count)}
    return [{"type": "cron", "metadata": metadata}]
