"""A request is in one step at a time, so each of its decodes has a window of its own."""

from dataclasses import dataclass

import numpy as np

from perfmodel.bound.alone import least_steps_s
from perfmodel.bound.steps import StepFloor
from perfmodel.bound.usage import decode_steps, decode_usage
from perfmodel.bound.windows import Claims, cheapest_cost
from perfmodel.workload.trace import Floats, Ints

# Stretches are as short as they can be with at most this many, beside one for each request.
_MOST_STRETCHES = 100_000
# So that rounding never narrows a window too far.
SHORTENED = 1 - 1e-9


@dataclass(frozen=True, eq=False)
class Stretches:
    """Runs of one request's consecutive decodes. Each decode is in exactly one."""

    claims: Claims
    request: Ints

    def cost(self, edges_s: Floats, prices: Floats, requests: int) -> Floats:
        costs = cheapest_cost(self.claims, edges_s, prices)
        return np.bincount(self.request, costs, requests).astype(np.float64)


def pace_decodes(
    floor: StepFloor, whole: Claims, input_tokens: Ints, output_tokens: Ints, borrowed_tokens: Ints
) -> Stretches:
    """Cut each claim up. A stretch's window leaves time for the decodes before it, and for those after."""
    first_context, decodes = decode_steps(floor.limits, input_tokens, output_tokens)
    size = int(decodes.sum()) // _MOST_STRETCHES + 1
    counts = -(-decodes // size)
    request = np.repeat(np.arange(len(decodes)), counts)
    before = (np.arange(len(request)) - (np.cumsum(counts) - counts)[request]) * size
    first, total, accept = first_context[request], decodes[request], floor.limits.accept
    through = np.minimum(before + size, total)

    before_s = least_steps_s(floor, first, before) * SHORTENED
    after_s = least_steps_s(floor, first + through * accept, total - through) * SHORTENED
    amounts = decode_usage(floor.limits, first + before * accept, through - before, borrowed_tokens[request])
    claims = Claims(whole.uses, amounts, whole.start_s[request] + before_s, whole.end_s[request] - after_s)
    return Stretches(claims, request)
