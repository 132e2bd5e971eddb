"""Whether a split or one pool wins, and why, in plain words."""

from dataclasses import dataclass

from perfmodel.planning.splitting import NOISE

_ONE_POOL_FAILS = {
    "tpot": "decodes too slowly",
    "preemption": "runs out of KV memory",
    "infeasible": "is too slow even when idle",
}
_APART = "In a split, no prompt shares a step with a decode"


@dataclass(frozen=True)
class Versus:
    """The best split that was found, against the best deployment of one pool."""

    wins: bool
    """Whether the split does."""
    reason: str
    """`cheaper`, `faster` or `only` where it wins. Otherwise `size`, `work`, `sample`, `unmet`, `dearer`,
    `slower`, `noise` or `lasting`."""
    why: str
    searched: int
    """The pairs of a prefill and a decode deployment that were weighed, most of them by their work alone."""


def of_plan(reason: str, searched: int, split: str, one_pool: str, cause: str | None) -> Versus:
    """`split` and `one_pool` say what each takes. `cause` is why one pool misses with a replica fewer."""
    fails = f"With fewer, one pool {_ONE_POOL_FAILS.get(cause, 'keeps prompts waiting')}. " if cause else ""
    lost = {
        "work": "two pools, each with its own copies of the model, have too much work to save GPUs",
        "sample": "no split that was tried saves GPUs in the busiest part of the trace",
        "unmet": "no split that was tried meets the target",
        "dearer": f"the best split found takes {split}, as neither pool can use the other's idle time",
        "noise": f"a split takes {split}, which is within {NOISE:.0%}, and is harder to run",
        "lasting": f"a split takes {split} on this short trace, but its lead goes if the traffic lasts",
    }
    won = {
        "cheaper": f"A split wins: it takes {split}, and one pool takes {one_pool}. {fails}{_APART}.",
        "only": f"A split wins: no deployment of one pool meets the target. {_APART}.",
    }
    return Versus(reason in won, reason, won.get(reason) or f"One pool wins: {lost[reason]}.", searched)


def of_capacity(reason: str, searched: int, rival_rate: float) -> Versus:
    """`rival_rate` is what the loser holds, if that is known."""
    rate = f"{rival_rate:,g} requests/s"
    lost = {
        "size": "the GPUs are too few for a replica in each of two pools",
        "work": "two pools, each with its own copies of the model, have too much work to hold more",
        "unmet": "no split that was tried meets the target",
        "slower": f"the best split found holds {rate}, as neither pool can use the other's idle time",
        "noise": f"a split holds {rate}, which is within {NOISE:.0%}, and is harder to run",
    }
    won = {
        "faster": f"A split wins: one pool holds {rate}. {_APART}.",
        "only": f"A split wins: no deployment of one pool meets the target. {_APART}.",
    }
    return Versus(reason in won, reason, won.get(reason) or f"One pool wins: {lost[reason]}.", searched)
