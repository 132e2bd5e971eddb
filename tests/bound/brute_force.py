"""Every schedule of a tiny case, searched."""

import math
from dataclasses import replace
from functools import cache
from itertools import chain, product

from perfmodel.portable.step_table import NO_CURVE
from tests.bound.cases import common_tokens

MISSED = float("-inf")


def servable_sets(case, prompts, *ranks):
    """The sets that one replica can serve within their limits, given the requests of each of its ranks."""
    return {frozenset(dict(served)) for served in servable_with_deadlines(case, prompts, *ranks)}


def servable_with_deadlines(case, prompts, *ranks, first_token_s=None):
    """The same, with each request's last deadline, which for one token is when it came.

    With `first_token_s`, requests arrive then instead, with their prompts computed.

    A request's state is (prompt tokens cached, tokens yielded, decodes, time by which it must finish).
    A decode yields `accept` rounded either way, so long as its request stays within a token of that pace.
    Requests that have missed may still compute blocks for others. Only a step's own requests hold KV.
    """
    trace, deployment, table, ttft_limit_s, tpot_limit_s = case
    arrival, inputs, outputs = trace.arrival_s, trace.input_tokens.tolist(), trace.output_tokens.tolist()
    arrival = arrival if first_token_s is None else first_token_s
    ranks = [[r for r in rank if inputs[r] + outputs[r] <= deployment.longest_request] for rank in ranks]
    members, block, accept = list(chain(*ranks)), deployment.block_size, deployment.accept
    width, rank_s = 1 + deployment.draft_tokens, cache(replace(table, experts=NO_CURVE).step_s)
    experts_s = cache(lambda tokens: float(table.experts(tokens)))

    def shared(r, other, tokens):
        common = common_tokens(prompts[r], prompts[other]) * deployment.prefix_caching
        return min(common, tokens) // block * block

    def steps(rank, now, cached, yielded, entries, room):
        if entries:
            yield entries, cached
        if len(entries) == deployment.seats or not room:
            return
        for r in rank:
            if arrival[r] > now or r in entries or yielded[r] == outputs[r]:
                continue
            if yielded[r]:
                if room >= width:
                    yield from steps(rank, now, cached, yielded, {**entries, r: None}, room - width)
                continue
            hit = max(shared(r, other, min(cached[other], inputs[r] - 1)) for other in members)
            start = max(cached[r], hit)
            for tokens in range(1, min(room, inputs[r] - start) + 1):
                after = (*cached[:r], start + tokens, *cached[r + 1 :])
                yield from steps(rank, now, after, yielded, {**entries, r: (tokens, start)}, room - tokens)

    def fits(entries, cached, yielded):
        held, before = 0, []
        for r in entries:
            borrowed = max((shared(r, o, min(cached[r], cached[o])) for o in before), default=0)
            held += cached[r] + yielded[r] - borrowed + deployment.window_blocks * block
            before.append(r)
        return held <= deployment.kv_capacity_tokens

    def joint_steps(ranks, now, cached, yielded):
        """A batch or none for each rank: their entries, the caches after, the longest time, the tokens."""
        if not ranks:
            yield {}, cached, 0.0, 0
            return
        for others, before, longest_s, total in joint_steps(ranks[1:], now, cached, yielded):
            yield others, before, longest_s, total
            for entries, after in steps(ranks[0], now, before, yielded, {}, deployment.chunk):
                contexts = [inputs[r] + yielded[r] - 1 for r, chunk in entries.items() if chunk is None]
                chunks = tuple(sorted(chunk for chunk in entries.values() if chunk))
                if fits(entries, after, yielded):
                    own_s = rank_s(len(contexts), sum(contexts), chunks, deployment.draft_tokens)
                    tokens = width * len(contexts) + sum(size for size, _ in chunks)
                    yield others | entries, after, max(longest_s, own_s), total + tokens

    def totals(r, yielded, decodes):
        """The tokens that a request may have after its next decode, which is its `decodes`-th."""
        gains = {math.floor(accept), math.ceil(accept)}
        return {min(yielded + g, outputs[r]) for g in gains if abs(yielded - 1 + g - decodes * accept) < 1}

    @cache
    def search(now, cached, yielded, decodes, due):
        found = {frozenset((r, due[r]) for r in members if yielded[r] == outputs[r] and due[r] != MISSED)}
        if all(yielded[r] == outputs[r] or due[r] == MISSED for r in members):
            return found
        moves = [(start, {}, cached) for start in arrival if start > now]
        for entries, after, longest_s, total in joint_steps(ranks, now, cached, yielded):
            moves += [(now + longest_s + experts_s(total), entries, after)] if entries else []
        for end, entries, after in moves:
            tokens, counts, deadline = [[each] for each in yielded], list(decodes), list(due)
            for r in members:
                if end > due[r] and yielded[r] < outputs[r]:
                    deadline[r] = MISSED
                if r in entries and yielded[r]:
                    counts[r] += 1
                    tokens[r] = totals(r, yielded[r], counts[r])
                elif r in entries and after[r] == inputs[r]:
                    tokens[r] = [1]
                    if deadline[r] != MISSED:
                        deadline[r] = end + tpot_limit_s[r] * (outputs[r] - 1)
            for each in product(*tokens):
                found |= search(end, after, each, tuple(counts), tuple(deadline))
        return found

    nothing = (0,) * len(trace)
    if first_token_s is not None:
        due = tuple(first_token_s + tpot_limit_s * (trace.output_tokens - 1))
        return search(0.0, tuple(inputs), (1,) * len(trace), nothing, due)
    return search(0.0, nothing, nothing, nothing, tuple(arrival + ttft_limit_s - table.delay_s(inputs)))


def servable_by_ranks(case, prompts):
    """The sets that one replica can serve, wherever its requests go."""
    everyone, dp = range(len(case.trace)), case.deployment.dp
    splits = {
        tuple(sorted(tuple(r for r in everyone if places[r] == rank) for rank in range(dp)))
        for places in product(range(dp), repeat=len(everyone))
    }
    return set().union(*(servable_sets(case, prompts, *ranks) for ranks in splits))


def servable_by_replicas(case, prompts):
    """The sets that one replica can serve, and those that two can with a cache each."""
    everyone = range(len(case.trace))
    search = cache(lambda members: servable_sets(case, prompts, members))
    by_two = {
        left | right
        for side in product((False, True), repeat=len(everyone))
        for left in search(tuple(r for r in everyone if side[r]))
        for right in search(tuple(r for r in everyone if not side[r]))
    }
    return {1: search(tuple(everyone)), 2: by_two}
