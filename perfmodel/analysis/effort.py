"""Refuses, before it starts, a simulation that would exhaust memory or run for days."""

import numpy as np

from perfmodel import limits
from perfmodel.errors import InputError
from perfmodel.latency.table import StepTable
from perfmodel.sim import Policy
from perfmodel.spec import Deployment
from perfmodel.workload import Trace


def check_effort(
    trace: Trace, deployment: Deployment, table: StepTable, policy: Policy, replicas: int, exact: bool
) -> None:
    _check_size(trace, deployment, replicas)
    fits = trace.input_tokens + trace.output_tokens <= deployment.longest_request
    inputs, outputs = trace.input_tokens[fits], trace.output_tokens[fits]
    if exact and outputs.max(initial=0) > limits.MAX_EXACT_OUTPUT:
        raise InputError(
            f"An output of {outputs.max():,} tokens is over the limit of {limits.MAX_EXACT_OUTPUT:,} for "
            "--exact, which takes a step for each. Leave --exact out."
        )
    steps = int(inputs.sum()) // deployment.chunk + (int(outputs.sum()) if exact else 0)
    if steps > limits.MAX_STEPS:
        remedy = "Leave --exact out" if exact else "Raise --chunk"
        raise InputError(
            f"{trace.name} could take {steps:,} steps, over the limit of {limits.MAX_STEPS:,}. "
            f"{remedy}, or give a shorter --duration."
        )
    if policy.migrate is not None and replicas > 1:
        context = inputs + outputs / 2
        alone_s = outputs * (table.step_s(decodes=1) + table.decode(1, context))
        alone_s += np.ceil(inputs / deployment.chunk) * table.step_s(chunks=[(deployment.chunk, 0)])
        # Rebalances pause while the cluster is idle, and go on after the last arrival.
        tail_s = alone_s.max(initial=0) + alone_s.sum() / (replicas * deployment.seats)
        _check_rebalances(policy, min(alone_s.sum(), trace.duration_s + tail_s))


def _check_size(trace: Trace, deployment: Deployment, replicas: int) -> None:
    tiers = int(trace.tier.max()) + 1
    if replicas * (deployment.seats + deployment.block_size + tiers) > limits.MAX_REPLICA_SLOTS:
        raise InputError(
            f"{replicas:,} replicas, each with {deployment.seats:,} seats, {tiers} tiers and blocks of "
            f"{deployment.block_size:,}, are over the limit of {limits.MAX_REPLICA_SLOTS:,} slots. "
            "Lower --replicas, --max-batch or --block-size."
        )
    if replicas * len(trace) > limits.MAX_ROUTING_LOOKS:
        raise InputError(
            f"{len(trace):,} requests times {replicas:,} replicas is over the limit of "
            f"{limits.MAX_ROUTING_LOOKS:,}. Lower --replicas, or give a shorter --duration."
        )


def _check_rebalances(policy: Policy, busy_s: float) -> None:
    interval_s = policy.tuning.migration_interval_s
    if busy_s > limits.MAX_REBALANCES * interval_s:
        raise InputError(
            f"{policy.name} would rebalance every {interval_s:g} s for about {busy_s:.2g} s, over the limit "
            f"of {limits.MAX_REBALANCES:,} times. Raise --migration-interval, or give --no-migration."
        )
