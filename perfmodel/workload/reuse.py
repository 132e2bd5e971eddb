"""The prefix reuse that cached-token counts or sessions imply, where a log has no block ids."""

from bisect import bisect_left, insort
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from perfmodel.workload.conversations import SHARING_TOKENS
from perfmodel.workload.trace import Floats, Ints, PrefixTree, Trace

NO_SESSION = -1
_COUNT_STEP = 128
"""OpenAI rounds its cached counts down to this many tokens, the coarsest step that is allowed for."""


class Reuse(NamedTuple):
    """Each request's prompt begins with `tokens` tokens of the prompt of `source`, a lower index."""

    source: Ints
    tokens: Ints

    @classmethod
    def of_tree(cls, tree: PrefixTree, among: Ints) -> "Reuse":
        """What the tree says that the requests `among` share with each other."""
        source, tokens = np.zeros((2, len(tree.leaf)), np.int64)
        parent, first_user = tree.parent.tolist(), dict[int, int]()
        for request, node in zip(among.tolist(), tree.leaf[among].tolist(), strict=True):
            while node >= 0 and node not in first_user:
                first_user[node], node = request, parent[node]
            if node >= 0:
                source[request], tokens[request] = first_user[node], tree.end[node]
        return cls(source, tokens)

    def tree(self) -> PrefixTree:
        """A node ends wherever a prompt leaves the one that first had those tokens."""
        owners, shared = self.source.tolist(), self.tokens.tolist()
        reusing = np.flatnonzero(self.tokens)
        for request in reusing.tolist():
            while shared[request] <= shared[owners[request]]:
                owners[request] = owners[owners[request]]
        limit = int(self.tokens.max()) + 1
        keys, nodes = np.unique(np.array(owners)[reusing] * limit + self.tokens[reusing], return_inverse=True)
        owner, end = np.divmod(keys, limit)
        leaf = np.full(len(shared), -1)
        leaf[reusing] = nodes
        parent = np.where(np.diff(owner, prepend=-1) > 0, leaf[owner], np.arange(len(keys)) - 1)
        np.maximum.at(leaf, owner, np.arange(len(keys)))
        return PrefixTree(parent, end, leaf)


def whole_blocks(tokens: Ints) -> Ints:
    return tokens // SHARING_TOKENS * SHARING_TOKENS


def previous_turns(session: Ints) -> Ints:
    """Per request, the one before it in its session, or -1."""
    order = np.argsort(session, kind="stable")
    follows = (np.diff(session[order]) == 0) & (session[order][1:] != NO_SESSION)
    previous = np.full(len(session), -1)
    previous[order[1:][follows]] = order[:-1][follows]
    return previous


def with_reuse(trace: Trace, reuse: Reuse, basis: str) -> Trace:
    """The trace with that reuse, labelled as inferred from `basis`."""
    if not reuse.tokens.any():
        return trace
    note = f"The prefix reuse of {trace.name} is inferred from {basis}"
    return replace(trace, prefixes=reuse.tree(), inferred_reuse=True, notes=(*trace.notes, note))


def with_implied_reuse(trace: Trace, session: Ints, cached: Floats) -> Trace:
    """For requests with whole prompts. A cached count, which is NaN if not recorded, overrides a session."""
    inputs, previous = trace.input_tokens, previous_turns(session)
    continues = (previous >= 0) & (inputs > inputs[previous])
    reuse = Reuse(previous, np.where(continues, whole_blocks(inputs[previous]), 0))
    # A server with no prefix cache, or none that it reports, logs 0 for every request.
    if not (cached > 0).any():
        rule = "a prompt that is longer than its session's previous one begins with it, and no others share."
        return with_reuse(trace, reuse, f"its sessions: {rule}")
    counted = ~np.isnan(cached)
    counts = np.nan_to_num(cached).astype(np.int64)
    traced = _traced(trace, session, whole_blocks(counts))
    reuse = Reuse(*(np.where(counted, *pair) for pair in zip(traced, reuse, strict=True)))
    logged, found = (tokens[counted].sum() / inputs[counted].sum() for tokens in (counts, reuse.tokens))
    basis = (
        f"its cached-token counts: {logged:.1%} of their prompts' tokens were cached, and {found:.1%} can "
        "come from earlier prompts in it. Which prompts share is a guess, and what the logged server's "
        "cache missed is not seen as reuse."
    )
    if (continues & ~counted).any():
        basis += " A longer turn with no count reuses its session's previous prompt."
    return with_reuse(trace, reuse, basis)


def _traced(trace: Trace, session: Ints, cached: Ints) -> Reuse:
    """Finds each cached prefix in its own session if it can be there, and otherwise by its length."""
    inputs = whole_blocks(trace.input_tokens).tolist()
    with_answer = (trace.input_tokens + trace.output_tokens).tolist()
    previous, longest, prefixes, sources = dict[int, int](), dict[int, int](), _Prefixes(), []
    for request, (own, tokens) in enumerate(zip(session.tolist(), cached.tolist(), strict=True)):
        if not tokens:
            source = -1
        elif own in previous and tokens <= with_answer[previous[own]]:
            source = previous[own]
        elif own in longest and tokens <= with_answer[longest[own]]:
            source = longest[own]
        else:
            source = prefixes.likeliest(tokens)
        sources.append(source)
        prefixes.add(tokens, request)
        prefixes.add(inputs[request], request)
        if own != NO_SESSION:
            previous[own] = request
            if inputs[request] >= inputs[longest.setdefault(own, request)]:
                longest[own] = request
    return Reuse(np.array(sources), np.minimum(cached, np.append(inputs, 0)[sources]))


class _Prefixes:
    """For each length, the latest request whose prompt or cached part was that long."""

    def __init__(self) -> None:
        self._latest: dict[int, int] = {}
        self._lengths: list[int] = []

    def add(self, tokens: int, request: int) -> None:
        if tokens not in self._latest:
            insort(self._lengths, tokens)
        self._latest[tokens] = request

    def likeliest(self, tokens: int) -> int:
        """The latest that would give this count; or else the shortest that is longer, or the longest."""
        low, high = (bisect_left(self._lengths, each) for each in (tokens, tokens + _COUNT_STEP))
        lengths = self._lengths[low : max(high, low + 1)] or self._lengths[-1:]
        return max(map(self._latest.__getitem__, lengths), default=-1)
