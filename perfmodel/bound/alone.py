"""Lower limits on a request's latencies, whatever else the cluster does."""

import numpy as np

from perfmodel.bound.steps import DECODES, PREFILL, StepFloor, knots_within, lower_hull
from perfmodel.bound.usage import prefill_usage
from perfmodel.workload.trace import Floats, Ints


def least_prefill_s(floor: StepFloor, hit_tokens: Ints, input_tokens: Ints) -> Floats:
    """The least time to prefill what follows the hits, one chunk after another."""
    alone = floor.corners[DECODES] == 0
    sizes, seconds = floor.corners[PREFILL, alone], floor.corner_s[alone]
    # A chunk may also compute tokens that it could have hit, so a larger one may stand in for it.
    seconds = np.minimum.accumulate(seconds[::-1])[::-1]
    sizes, seconds = np.array(lower_hull(sizes, seconds)).T
    tokens, area = prefill_usage(hit_tokens, input_tokens)
    steps = np.maximum(np.ceil(tokens / floor.limits.chunk), tokens / sizes[np.argmin(seconds / sizes)])
    return steps * np.interp(tokens / steps, sizes, seconds) + floor.area_s * area


def least_decode_s(floor: StepFloor, input_tokens: Ints, output_tokens: Ints) -> Floats:
    """The least time from the first token to the last, one step each."""
    table = floor.table
    contexts = knots_within(table.decode.columns, 0, floor.limits.longest_context + 1)
    counts = knots_within(table.decode.rows, 1, floor.limits.seats)
    attention_s = table.decode(counts[:, None], contexts[None, :]).min(axis=0)
    step_s = table.host_step_s + table.tokens(1) + table.sequences(1) + attention_s
    end = input_tokens + output_tokens - 1
    return _sum_below(contexts, step_s, end) - _sum_below(contexts, step_s, input_tokens)


def _sum_below(knots: Floats, values: Floats, end: Ints) -> Floats:
    """The sum of a piecewise-linear function over the whole numbers below each `end`."""

    def from_knot(i: Ints, stop: Floats | Ints) -> Floats:
        return (stop - knots[i]) * (values[i] + np.interp(stop - 1, knots, values)) / 2

    at_knots = np.append(0.0, np.cumsum(from_knot(np.arange(len(knots) - 1), knots[1:])))
    segment = np.searchsorted(knots, end, side="right") - 1
    return at_knots[segment] + from_knot(segment, end)
