"""Refuses, before it starts, a simulation that would exhaust memory or run for days."""

import numpy as np

from perfmodel import limits
from perfmodel.errors import InputError
from perfmodel.portable.step_table import StepTable
from perfmodel.sim import Policy
from perfmodel.spec import Deployment
from perfmodel.study.pools import fitting
from perfmodel.workload import Trace
from perfmodel.workload.trace import Ints


def check_effort(
    trace: Trace,
    deployment: Deployment,
    table: StepTable,
    policy: Policy,
    replicas: int,
    exact: bool,
    copies: float = 1,
) -> None:
    """Each request of `trace` stands for `copies` like it."""
    check_slots(deployment, replicas, int(trace.tier.max()) + 1)
    _check_routing(round(len(trace) * copies), deployment, replicas)
    fits = fitting(trace, deployment)
    inputs, outputs = trace.input_tokens[fits], trace.output_tokens[fits]
    _check_steps(trace.name, inputs, outputs, deployment.chunk, exact, copies)
    if policy.migrate is not None and replicas * deployment.dp > 1:
        context = inputs + outputs / 2
        step_s = table.step_s(decodes=1, draft_tokens=deployment.draft_tokens) + table.decode(1, context)
        alone_s = np.ceil(outputs / deployment.accept) * step_s
        alone_s += np.ceil(inputs / deployment.chunk) * table.step_s(chunks=[(deployment.chunk, 0)])
        # Rebalances pause while the cluster is idle, and go on after the last arrival.
        work_s = alone_s.sum() * copies
        tail_s = alone_s.max(initial=0) + work_s / (replicas * deployment.dp * deployment.seats)
        _check_rebalances(policy, min(work_s, trace.duration_s + tail_s))


def check_decode_effort(
    trace: Trace, deployment: Deployment, replicas: int, exact: bool, copies: float = 1
) -> None:
    """The same for a decode pool, which runs no prompt and no policy."""
    check_slots(deployment, replicas, int(trace.tier.max()) + 1)
    _check_routing(round(len(trace) * copies), deployment, replicas)
    outputs = trace.output_tokens[fitting(trace, deployment)]
    _check_steps(trace.name, outputs[:0], outputs, deployment.chunk, exact, copies)


def _check_steps(name: str, inputs: Ints, outputs: Ints, chunk: int, exact: bool, copies: float) -> None:
    if exact and outputs.max(initial=0) > limits.MAX_EXACT_OUTPUT:
        raise InputError(
            f"An output of {outputs.max():,} tokens is over the limit of {limits.MAX_EXACT_OUTPUT:,} for "
            "--exact, which takes a step for each. Leave --exact out."
        )
    steps = int(inputs.sum() * float(copies)) // chunk + exact * int(outputs.sum() * float(copies))
    if steps > limits.MAX_STEPS:
        remedy = "Leave --exact out" if exact else "Raise --chunk"
        raise InputError(
            f"{name} could take {steps:,} steps, over the limit of {limits.MAX_STEPS:,}. "
            f"{remedy}, or give a shorter --duration."
        )


def check_slots(deployment: Deployment, replicas: int, tiers: int) -> None:
    if (
        replicas * deployment.dp * (deployment.seats + deployment.block_size + tiers)
        > limits.MAX_REPLICA_SLOTS
    ):
        raise InputError(
            f"{_schedulers(deployment, replicas)}, each with {deployment.seats:,} seats, {tiers} tiers and "
            f"blocks of {deployment.block_size:,}, are over the limit of {limits.MAX_REPLICA_SLOTS:,} slots. "
            "Lower --replicas, --max-batch or --block-size."
        )


def _schedulers(deployment: Deployment, replicas: int) -> str:
    return f"{replicas * deployment.dp:,} {'ranks' if deployment.dp > 1 else 'replicas'}"


def _check_routing(requests: int, deployment: Deployment, replicas: int) -> None:
    if replicas * deployment.dp * requests > limits.MAX_ROUTING_LOOKS:
        raise InputError(
            f"{requests:,} requests times {_schedulers(deployment, replicas)} is over the limit of "
            f"{limits.MAX_ROUTING_LOOKS:,}. Lower --replicas, or give a shorter --duration."
        )


def _check_rebalances(policy: Policy, busy_s: float) -> None:
    interval_s = policy.settings["migration_interval_s"]
    if busy_s > limits.MAX_REBALANCES * interval_s:
        raise InputError(
            f"{policy.name} would rebalance every {interval_s:g} s for about {busy_s:.2g} s, over the limit "
            f"of {limits.MAX_REBALANCES:,} times. Raise --migration-interval, or give --no-migration."
        )
