"""Every way to place, move and compute a few shared tokens, second by second, on one replica.

A step takes one second. Each request has one token of its own after its shared prefix, and one output
token. Own tokens take no HBM and a token is usable in the second that it moves, so the search allows a
little more than an engine could do, though nothing that the bound's proof leaves out.
"""

from itertools import combinations, product

import numpy as np

GONE, NVME, DRAM, HBM = range(4)
NEVER = -(10**6)


def most_served(arrival_s, prefixes, ttft_limit_s, chunk, hbm, dram, nvme, host_link, nvme_link):
    """Capacities are in tokens, and links in whole tokens a second."""
    tokens = sorted({prefix[:end] for prefix in prefixes for end in range(1, len(prefix) + 1)})
    places = np.array(list(product(range(4), repeat=len(tokens))), np.int8)
    for tier, room in ((HBM, hbm), (DRAM, dram), (NVME, nvme)):
        places = places[(places == tier).sum(axis=1) <= room]
    computed = _computed(places, host_link, nvme_link)
    needs = np.array([[prefix.startswith(token) for token in tokens] for prefix in prefixes])
    ready = [(places[:, need] == HBM).all(axis=1) for need in needs]
    due_s = arrival_s + ttft_limit_s

    # For each set of served requests whose windows are still open, the most served at each placement.
    best = {frozenset(): np.where(places.any(axis=1), NEVER, 0)}
    for now in range(int(due_s.max())):
        asked_for = ~places[:, ~needs[arrival_s <= now].any(axis=0)].any(axis=1)
        waiting = set(np.flatnonzero((arrival_s <= now) & (now < due_s)).tolist())
        after = {}
        for served, counts in best.items():
            for size in range(min(chunk, len(waiting - served)) + 1):
                reached = np.where(computed <= chunk - size, counts[:, None], NEVER).max(axis=0) + size
                for step in combinations(waiting - served, size):
                    allowed = np.all([asked_for, *(ready[r] for r in step)], axis=0)
                    key = frozenset(r for r in (*served, *step) if due_s[r] > now + 1)
                    after[key] = np.maximum(after.get(key, NEVER), np.where(allowed, reached, NEVER))
        best = after
    return max(counts.max() for counts in best.values())


def _computed(places, host_link, nvme_link):
    """From each placement to each, the fewest tokens to compute. A token spills down for nothing."""

    def moving(source, target):
        return (places == source).astype(np.int32) @ (places == target).T

    spare_nvme_link = nvme_link - moving(NVME, DRAM)
    restored = np.minimum(host_link, moving(DRAM, HBM) + np.minimum(moving(NVME, HBM), spare_nvme_link))
    computed = moving(GONE, HBM) + moving(NVME, HBM) + moving(DRAM, HBM) - restored
    possible = (spare_nvme_link >= 0) & (moving(GONE, NVME) + moving(GONE, DRAM) == 0)
    return np.where(possible, computed, -NEVER)
