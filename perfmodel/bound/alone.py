"""Lower limits on a request's latencies, whatever else the cluster does.

Part 2 of the proof. Only a user that arrives by a request's first-token deadline can compute a block for it.
The request must compute the m tokens after the longest such prefix itself, in k >= m / token budget steps.
Let G be the non-decreasing convex hull of part 1's F with no decodes. Company never shortens a step, so by
Jensen's inequality TTFT is at least k × G(m / k) + b × area. That is least at the larger of the fewest
possible steps and m over G's most efficient chunk. Likewise, each decode takes at least a step of its own.
A request whose limits are below these sums is never served. The rest are *feasible alone*.
"""

import numpy as np

from perfmodel.bound.steps import DECODES, PREFILL, StepFloor, knots_within, lower_hull
from perfmodel.bound.usage import decode_steps, prefill_usage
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
    """The least time from the first token to the last."""
    return least_steps_s(floor, *decode_steps(floor.limits, input_tokens, output_tokens))


def least_steps_s(floor: StepFloor, first_context: Floats, steps: Ints) -> Floats:
    """The least time of decodes whose contexts rise from `first_context` by `accept`, one step each.

    A step's time never falls as its context grows, so it is at least the mean over the `accept` contexts up
    to its own. Where those reach below 0, or only partly into a whole number, the time at 0 stands in.
    """
    table, limits = floor.table, floor.limits
    contexts = knots_within(table.decode.columns, 0, limits.longest_context + 1)
    counts = knots_within(table.decode.rows, 1, limits.seats)
    attention_s = table.decode(counts[:, None], contexts[None, :]).min(axis=0)
    step_s = table.host_step_s + table.tokens(limits.decode_tokens) + table.sequences(1) + attention_s
    low = first_context + 1 - limits.accept
    start = np.maximum(np.ceil(low), 0).astype(np.int64)
    end = np.maximum(np.floor(low + steps * limits.accept), start).astype(np.int64)
    whole_s = (_sum_below(contexts, step_s, end) - _sum_below(contexts, step_s, start)) / limits.accept
    return whole_s + (steps - (end - start) / limits.accept) * step_s[0]


def _sum_below(knots: Floats, values: Floats, end: Ints) -> Floats:
    """The sum of a piecewise-linear function over the whole numbers below each `end`."""

    def from_knot(i: Ints, stop: Floats | Ints) -> Floats:
        return (stop - knots[i]) * (values[i] + np.interp(stop - 1, knots, values)) / 2

    at_knots = np.append(0.0, np.cumsum(from_knot(np.arange(len(knots) - 1), knots[1:])))
    segment = np.searchsorted(knots, end, side="right") - 1
    return at_knots[segment] + from_knot(segment, end)
