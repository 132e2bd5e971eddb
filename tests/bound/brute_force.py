"""Every schedule of a tiny case, searched."""

from functools import cache
from itertools import product

from tests.bound.cases import common_tokens

MISSED = float("-inf")


def servable_sets(case, prompts, members):
    """The sets of `members` that one replica can serve within their limits.

    A request's state is (prompt tokens cached, tokens yielded, time by which it must finish).
    Requests that have missed may still compute blocks for others. Only a step's own requests hold KV.
    """
    trace, deployment, table, ttft_limit_s, tpot_limit_s = case
    arrival, inputs, outputs = trace.arrival_s, trace.input_tokens.tolist(), trace.output_tokens.tolist()
    members = [r for r in members if inputs[r] + outputs[r] <= deployment.longest_request]
    block, step_s = deployment.block_size, cache(table.step_s)

    def shared(r, other, tokens):
        common = common_tokens(prompts[r], prompts[other]) * deployment.prefix_caching
        return min(common, tokens) // block * block

    def steps(now, cached, yielded, entries, room):
        if entries:
            yield entries, cached
        if len(entries) == deployment.seats or not room:
            return
        for r in members:
            if arrival[r] > now or r in entries or yielded[r] == outputs[r]:
                continue
            if yielded[r]:
                yield from steps(now, cached, yielded, {**entries, r: None}, room - 1)
                continue
            hit = max(shared(r, other, min(cached[other], inputs[r] - 1)) for other in members)
            start = max(cached[r], hit)
            for tokens in range(1, min(room, inputs[r] - start) + 1):
                after = (*cached[:r], start + tokens, *cached[r + 1 :])
                yield from steps(now, after, yielded, {**entries, r: (tokens, start)}, room - tokens)

    def fits(entries, cached, yielded):
        held, before = 0, []
        for r in entries:
            borrowed = max((shared(r, o, min(cached[r], cached[o])) for o in before), default=0)
            held += cached[r] + yielded[r] - borrowed + deployment.window_blocks * block
            before.append(r)
        return held <= deployment.kv_capacity_tokens

    @cache
    def search(now, cached, yielded, due):
        found = {frozenset(r for r in members if yielded[r] == outputs[r] and due[r] != MISSED)}
        if all(yielded[r] == outputs[r] or due[r] == MISSED for r in members):
            return found
        moves = [(start, {}, cached) for start in arrival if start > now]
        for entries, after in steps(now, cached, yielded, {}, deployment.chunk):
            contexts = [inputs[r] + yielded[r] - 1 for r, chunk in entries.items() if chunk is None]
            chunks = tuple(sorted(chunk for chunk in entries.values() if chunk))
            if fits(entries, after, yielded):
                moves.append((now + step_s(len(contexts), sum(contexts), chunks), entries, after))
        for end, entries, after in moves:
            tokens, deadline = list(yielded), list(due)
            for r in members:
                if end > due[r] and yielded[r] < outputs[r]:
                    deadline[r] = MISSED
                if r in entries and after[r] == inputs[r]:
                    tokens[r] += 1
                    if tokens[r] == 1 and deadline[r] != MISSED:
                        deadline[r] = end + tpot_limit_s[r] * (outputs[r] - 1)
            found |= search(end, after, tuple(tokens), tuple(deadline))
        return found

    nothing = (0,) * len(trace)
    return search(0.0, nothing, nothing, tuple(arrival + ttft_limit_s - table.delay_s(inputs)))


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
