"""A request's latency alone on an idle replica, and the SLOs that follow from it."""

from collections.abc import Sequence

import numpy as np

from perfmodel.errors import InputError, unknown_name
from perfmodel.portable.slo import parse_slo
from perfmodel.portable.step_table import StepTable
from perfmodel.sim.acceptance import mean_gain
from perfmodel.spec import Deployment, Slo
from perfmodel.spec.slo import paper_slos
from perfmodel.study.server import Server
from perfmodel.workload import Trace
from perfmodel.workload.describe import quantiles
from perfmodel.workload.trace import Flags, Floats, Ints, members_of

TTFT_FACTOR, TPOT_FACTOR, PERCENTILE = 10, 5, 90
"""Cascade's rule: each limit is this multiple of the class's isolated latency at this percentile."""
BATCH = 250_000
"""Working out a request's latencies takes some 200 bytes, so a long trace's are taken this many at a time."""


def isolated_ttft_s(table: StepTable, chunk: int, input_tokens: Ints, hit_tokens: Ints | int = 0) -> Floats:
    """In full chunks from the end of its hit in HBM, and with the host's delay."""

    def step_s(tokens: Ints | int, cached: Ints) -> Floats:
        fixed_s = table.host_step_s + table.prefill_launch_s + table.sequences(1)
        return fixed_s + table.tokens(tokens) + table.experts(tokens) + table.prefill(tokens, cached)

    # Full chunks from token 0, summed. A hit that ends inside one of them is interpolated.
    starts = np.arange(input_tokens.max() // chunk + 2) * chunk
    before_s = np.concatenate([[0.0], np.cumsum(step_s(chunk, starts[:-1]))])
    last = hit_tokens + (input_tokens - hit_tokens - 1) // chunk * chunk
    full_steps_s = np.interp(last, starts, before_s) - np.interp(hit_tokens, starts, before_s)
    return table.delay_s(input_tokens) + full_steps_s + step_s(input_tokens - last, last)


def isolated_tpot_s(
    table: StepTable, deployment: Deployment, input_tokens: Ints, output_tokens: Ints
) -> Floats:
    """Its decode steps over their tokens. For a one-token output, the step that would have come next."""
    knots = table.decode.columns

    def between(low: Floats, high: Floats) -> Floats:
        """The sum over contexts from `low` to `high` - 1, which lie in one linear segment."""
        return (high - low) * table.decode(1, (low + high - 1) / 2)

    below_knot = np.concatenate([[0.0], np.cumsum(between(knots[:-1], knots[1:]))])

    def below(context: Ints) -> Floats:
        segment = np.searchsorted(knots, context, side="right") - 1
        return below_knot[segment] + between(knots[segment], context.astype(np.float64))

    gained = np.maximum(output_tokens - 1, 1)
    ends = input_tokens + gained
    if (longest := ends.max(initial=0)) < ends.size:  # There are fewer lengths than requests.
        by_length = below(np.arange(longest + 1))
        attention_s = (by_length[ends] - by_length[input_tokens]) / gained
    else:
        attention_s = (below(ends) - below(input_tokens)) / gained
    tokens = 1 + deployment.draft_tokens
    fixed_s = table.host_step_s + table.tokens(tokens) + table.experts(tokens) + table.sequences(1)
    return (fixed_s + attention_s) * (np.ceil(gained / mean_gain(deployment.accept)) / gained)


def resolve_slos(
    texts: Sequence[str], trace: Trace, deployment: Deployment, table: StepTable, decode: Server | None = None
) -> dict[str, Slo]:
    """Each class's limits: those given for it, else those given for all, else the rule's.

    With a `decode` pool, the rule takes TPOT from that, and TTFT from the prefill pool alone.
    """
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
    slos = _by_rule(trace, set(missing), deployment, table, decode) | given if missing else given
    return {name: slos[name] for name in trace.class_names}


def _by_rule(
    trace: Trace, names: set[str], deployment: Deployment, table: StepTable, decode: Server | None
) -> dict[str, Slo]:
    decoder, decode_table = (decode.deployment, decode.table) if decode else (deployment, table)
    inputs = np.minimum(trace.input_tokens, min(deployment.longest_request, decoder.longest_request))
    outputs = trace.output_tokens
    runs = (inputs < deployment.longest_request) & (inputs + outputs <= decoder.longest_request)
    decodes = outputs > 1
    ttft_s, tpot_s = np.empty((2, len(trace)))
    for start in range(0, len(trace), BATCH):
        part = slice(start, start + BATCH)
        ttft_s[part] = isolated_ttft_s(table, deployment.chunk, inputs[part])
        tpot_s[part] = isolated_tpot_s(decode_table, decoder, inputs[part], outputs[part])

    def preferring(flags: Flags, members: Ints) -> Ints:
        return chosen if len(chosen := members[flags[members]]) else members

    def rule(members: Ints) -> Slo:
        # A request that can never run has no latency, and must not loosen the limits of the rest.
        members, share = preferring(runs, members), [PERCENTILE / 100]
        return Slo(
            TTFT_FACTOR * quantiles(ttft_s[members], share)[0],
            TPOT_FACTOR * quantiles(tpot_s[preferring(decodes, members)], share)[0],
        )

    classes = {trace.class_names[index]: members for index, members in members_of(trace.class_index).items()}
    return {name: rule(classes[name]) for name in names}
