"""Transfers. Each takes its hops in turn: a link's fixed overhead, then an equal share of its bandwidth.

A link counts the bytes that it has served to each of its transfers, so a transfer ends when that count
has grown by its size, however many others come and go.
"""

from perfmodel.sim.compiled import jit
from perfmodel.sim.engine import ordered, timers
from perfmodel.sim.engine.state import Engine
from perfmodel.sim.memory import kv_tiers
from perfmodel.sim.memory.kv_tiers import HOPS, REPLICA_HOP


@jit
def link_timer(engine: Engine, link: int) -> int:
    """Timers are numbered for the replicas, the rebalance, the links, and then the requests."""
    return len(engine.sim.replicas) + 1 + link


@jit
def request_timer(engine: Engine, r: int) -> int:
    return link_timer(engine, len(engine.sim.links)) + r


@jit
def begin(engine: Engine, r: int, hops: int) -> None:
    """Send the request's planned blocks, as last looked up, along the first `hops` hops."""
    sim, hidden = engine.sim, engine.hidden
    for hop in range(HOPS):
        hidden.hop_blocks[r, hop] = (
            kv_tiers.hop_blocks(sim, hop, sim.requests[r].planned) if hop < hops else 0
        )
    hidden.transfers[r].began_s = sim.clock.now_s
    hidden.transfers[r].hop = -1
    take_next_hop(engine, r)


@jit
def send(engine: Engine, r: int, blocks: int) -> None:
    """Copy a running request's blocks over its replica's link."""
    hidden = engine.hidden
    for hop in range(HOPS):
        hidden.hop_blocks[r, hop] = blocks if hop == REPLICA_HOP else 0
    hidden.transfers[r].hop = -1
    take_next_hop(engine, r)


@jit
def pause(engine: Engine, r: int, duration_s: float) -> None:
    """A transfer of nothing, which only takes time."""
    hidden = engine.hidden
    hidden.transfers[r].hop = HOPS
    ready_s = engine.sim.clock.now_s + duration_s
    timers.start(hidden.timers, request_timer(engine, r), ready_s)


@jit
def is_paused(engine: Engine, r: int) -> bool:
    return engine.hidden.transfers[r].hop == HOPS


@jit
def take_next_hop(engine: Engine, r: int) -> bool:
    """False if the transfer has arrived."""
    sim, hidden = engine.sim, engine.hidden
    transfer = hidden.transfers[r]
    transfer.flowing = False
    for hop in range(transfer.hop + 1, HOPS):
        if hidden.hop_blocks[r, hop]:
            transfer.hop = hop
            ready_s = sim.clock.now_s + sim.links[kv_tiers.link_of(sim, r, hop)].latency_s
            timers.start(hidden.timers, request_timer(engine, r), ready_s)
            return True
    return False


@jit
def join(engine: Engine, r: int) -> None:
    """The overhead is paid, and the bytes start to flow."""
    sim, hidden = engine.sim, engine.hidden
    transfer = hidden.transfers[r]
    link = kv_tiers.link_of(sim, r, transfer.hop)
    _interrupt(engine, link)
    size_bytes = float(hidden.hop_blocks[r, transfer.hop]) * sim.limits.block_bytes
    ordered.insert(hidden.flow_nodes, sim.flows[link], r, sim.links[link].served_bytes + size_bytes)
    transfer.flowing = True
    _resume(engine, link)


@jit
def deliver(engine: Engine, link: int) -> int:
    """A link's timer is due: the request whose bytes have all crossed."""
    sim, hidden = engine.sim, engine.hidden
    r = ordered.first(sim.flows[link])
    sim.links[link].served_bytes = hidden.flow_nodes[r].key
    ordered.remove(hidden.flow_nodes, sim.flows[link], r)
    _resume(engine, link)
    return r


@jit
def cancel(engine: Engine, r: int) -> None:
    sim, hidden = engine.sim, engine.hidden
    if hidden.transfers[r].flowing:
        link = kv_tiers.link_of(sim, r, hidden.transfers[r].hop)
        _interrupt(engine, link)
        ordered.remove(hidden.flow_nodes, sim.flows[link], r)
        _resume(engine, link)
    else:
        timers.stop(hidden.timers, request_timer(engine, r))


@jit
def _interrupt(engine: Engine, link: int) -> None:
    """Count what has flowed, before the link's shares change."""
    sim, hidden = engine.sim, engine.hidden
    state, sharers = sim.links[link], sim.flows[link].length
    if sharers:
        state.served_bytes += (sim.clock.now_s - state.counted_s) * state.bytes_per_s / sharers
        timers.stop(hidden.timers, link_timer(engine, link))


@jit
def _resume(engine: Engine, link: int) -> None:
    sim, hidden = engine.sim, engine.hidden
    state, sharers = sim.links[link], sim.flows[link].length
    state.counted_s = sim.clock.now_s
    if sharers == 0:
        state.served_bytes = 0.0
        return
    left_bytes = max(hidden.flow_nodes[ordered.first(sim.flows[link])].key - state.served_bytes, 0.0)
    due_s = sim.clock.now_s + left_bytes * sharers / state.bytes_per_s
    timers.start(hidden.timers, link_timer(engine, link), due_s)
