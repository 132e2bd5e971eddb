"""A request's latency alone on an idle replica, and the SLOs that follow from it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from perfmodel.errors import InputError, unknown_name
from perfmodel.latency.table import StepTable
from perfmodel.spec import Deployment, Slo
from perfmodel.spec.slo import paper_slos, parse_slo
from perfmodel.workload import Trace

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

TTFT_FACTOR, TPOT_FACTOR, PERCENTILE = 10, 5, 90
"""Cascade's rule: each limit is this multiple of the class's isolated latency at this percentile."""


def isolated_ttft_s(table: StepTable, chunk: int, input_tokens: Ints, hit_tokens: Ints | int = 0) -> Floats:
    """In full chunks from the end of its hit in HBM, and with the host's delay."""

    def step_s(tokens: Ints | int, cached: Ints) -> Floats:
        fixed_s = table.host_step_s + table.prefill_launch_s + table.sequences(1)
        return fixed_s + table.tokens(tokens) + table.prefill(tokens, cached)

    # Full chunks from token 0, summed. A hit that ends inside one of them is interpolated.
    starts = np.arange(input_tokens.max() // chunk + 2) * chunk
    before_s = np.concatenate([[0.0], np.cumsum(step_s(chunk, starts[:-1]))])
    last = hit_tokens + (input_tokens - hit_tokens - 1) // chunk * chunk
    full_steps_s = np.interp(last, starts, before_s) - np.interp(hit_tokens, starts, before_s)
    return table.delay_s(input_tokens) + full_steps_s + step_s(input_tokens - last, last)


def isolated_tpot_s(table: StepTable, input_tokens: Ints, output_tokens: Ints) -> Floats:
    """The mean decode step. For a one-token output, the step that would have come next."""
    knots = table.decode.columns

    def between(low: Floats, high: Floats) -> Floats:
        """The sum over contexts from `low` to `high` - 1, which lie in one linear segment."""
        return (high - low) * table.decode(1, (low + high - 1) / 2)

    below_knot = np.concatenate([[0.0], np.cumsum(between(knots[:-1], knots[1:]))])

    def below(context: Ints) -> Floats:
        segment = np.searchsorted(knots, context, side="right") - 1
        return below_knot[segment] + between(knots[segment], context.astype(np.float64))

    steps = np.maximum(output_tokens - 1, 1)
    attention_s = (below(input_tokens + steps) - below(input_tokens)) / steps
    return table.host_step_s + table.tokens(1) + table.sequences(1) + attention_s


def resolve_slos(
    texts: Sequence[str], trace: Trace, deployment: Deployment, table: StepTable
) -> dict[str, Slo]:
    """Each class's limits: those given for it, else those given for all, else the rule's."""
    for_all: dict[str, Slo] = {}
    by_class: dict[str, Slo] = {}
    use_paper = False
    for text in texts:
        if text.strip().lower() == "paper":
            use_paper = True
            for_all |= paper_slos(deployment.model.name)
            continue
        name, slo = parse_slo(text)
        if name is None:
            for_all |= dict.fromkeys(trace.class_names, slo)
        elif name in trace.class_names:
            by_class[name] = slo
        else:
            raise unknown_name("--slo class", name, trace.class_names)
    given = for_all | by_class
    missing = [name for name in trace.class_names if name not in given]
    if use_paper and missing:
        raise InputError(
            f"--slo paper has limits for chatbot, tool-agent, coder and reasoning, but none for "
            f"{missing[0]!r}. Add them, such as --slo '{missing[0]}=2s,100ms'."
        )
    return {
        name: given.get(name) or _by_rule(trace, index, deployment, table)
        for index, name in enumerate(trace.class_names)
    }


def _by_rule(trace: Trace, class_index: int, deployment: Deployment, table: StepTable) -> Slo:
    members = trace.class_index == class_index
    inputs = np.minimum(trace.input_tokens[members], deployment.longest_request)
    outputs = trace.output_tokens[members]
    # A request that can never run has no latency, and must not loosen the limits of the rest.
    runs = inputs + outputs <= deployment.longest_request
    if runs.any():
        inputs, outputs = inputs[runs], outputs[runs]
    ttft_s = isolated_ttft_s(table, deployment.chunk, inputs)
    tpot_s = isolated_tpot_s(table, inputs, outputs)
    if (outputs > 1).any():
        tpot_s = tpot_s[outputs > 1]
    return Slo(
        TTFT_FACTOR * float(np.percentile(ttft_s, PERCENTILE)),
        TPOT_FACTOR * float(np.percentile(tpot_s, PERCENTILE)),
    )
