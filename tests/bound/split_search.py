"""The schedules of a tiny split cluster, searched: every prefill, order of transfers and decode."""

from dataclasses import replace
from functools import cache
from itertools import permutations, product

import numpy as np

from perfmodel.spec.transfer import TRANSFER_LATENCY_S
from tests.bound.brute_force import servable_with_deadlines
from tests.bound.cases import common_tokens


def placements(requests, places):
    """Every way to deal the requests to one place or two alike ones."""
    for sides in product(range(places), repeat=len(requests)):
        if not any(sides[:1]):
            yield tuple(tuple(np.compress(np.equal(sides, at), requests).tolist()) for at in range(places))


def in_pool(search, groups, dp):
    """What the groups can be served, as the ranks of one replica or as a replica each."""
    if dp > 1:
        return search(*groups)
    return {frozenset().union(*served) for served in product(*map(search, groups))}


def servable_by_split(case, prompts, replicas, decode, tokens_per_s):
    """Each pool has one place or two: replicas, or ranks. `tokens_per_s` is the rate of every port.

    A first token is shown when its transfer ends or is held to its deadline, and the decodes follow it.
    """
    trace, prefill, table, ttft_limit_s, _ = case
    inputs, outputs, pool = trace.input_tokens, trace.output_tokens, decode.deployment
    fitting = [r for r in range(len(trace)) if inputs[r] + outputs[r] <= pool.longest_request]
    deadline_s = trace.arrival_s + ttft_limit_s - table.delay_s(inputs)
    prompts_only = case._replace(trace=replace(trace, output_tokens=np.ones_like(outputs)))
    prefilled = cache(lambda *ranks: servable_with_deadlines(prompts_only, prompts, *ranks))
    decoding = case._replace(deployment=pool, table=decode.table)

    @cache
    def decoded(*ranks):
        shown_s = dict(pair for rank in ranks for pair in rank)
        first_token_s = np.array([shown_s.get(r, 0.0) for r in range(len(trace))])
        members = [[r for r, _ in rank] for rank in ranks]
        return servable_with_deadlines(decoding, prompts, *members, first_token_s=first_token_s)

    def transferred(order, end_s, senders, receivers):
        free_s, arrived_s = {}, {}
        for r in order:
            sender, receiver = (next(each for each in side if r in each) for side in (senders, receivers))
            common = (common_tokens(prompts[r], prompts[o]) for o in receiver if o in arrived_s)
            hit = max(common, default=0) * pool.prefix_caching // pool.block_size * pool.block_size
            ports = ("out", sender), ("in", receiver)
            start_s = max(end_s[r], *(free_s.get(port, 0.0) for port in ports))
            free_s |= dict.fromkeys(ports, start_s + (inputs[r] - hit) / tokens_per_s)
            arrived_s[r] = free_s[ports[0]] + TRANSFER_LATENCY_S
        return arrived_s

    found = set()
    for senders in placements(fitting, replicas * prefill.dp):
        for end_s in earliest(in_pool(prefilled, senders, prefill.dp)):
            done, sent = {r for r in end_s if outputs[r] == 1}, [r for r in end_s if outputs[r] > 1]
            orders = [order for size in range(len(sent) + 1) for order in permutations(sent, size)]
            for order in orders:
                if frozenset(done.union(order)) in found:
                    continue
                for receivers in placements(order, decode.replicas * pool.dp):
                    arrived_s = transferred(order, end_s, senders, receivers)
                    if any(arrived_s[r] > deadline_s[r] for r in order):
                        continue
                    for shown_s in product(*({arrived_s[r], deadline_s[r]} for r in order)):
                        groups = [tuple((r, shown_s[order.index(r)]) for r in sorted(g)) for g in receivers]
                        served = in_pool(decoded, groups, pool.dp)
                        found |= {frozenset(done.union(dict(each))) for each in served}
    return found


def earliest(outcomes):
    """Those in which no prompt could end sooner for nothing."""
    ends = [dict(outcome) for outcome in outcomes]

    def is_beaten(end_s):
        return any(o != end_s and all(o.get(r, np.inf) <= end_s[r] for r in end_s) for o in ends)

    return [end_s for end_s in ends if not is_beaten(end_s)]
