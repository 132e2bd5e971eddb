"""A request's way from the prefill pool to the decode pool.

Each pool is a whole engine with a record of its own for the request, and neither knows of the other. A pool
posts the requests that have moved on, and this file passes them along after each event. The prefill pool's
record is the one that the client sees.

A transfer starts once the prompt is prefilled and a decode rank has given it a seat and blocks. The prefill
rank keeps its blocks until the transfer ends, but not its seat. A seated request is never evicted before its
first token, and waits only for a prefill or a transfer, which is why full pools cannot deadlock.
"""

from perfmodel.sim.compiled import jit
from perfmodel.sim.engine import fleet, fluid, lifecycle, routing, timers
from perfmodel.sim.engine.records import COMPLETED, DECODE, RESTORE, Replica
from perfmodel.sim.engine.state import Cluster
from perfmodel.sim.memory import kv, links


@jit
def to_decode_pool(cluster: Cluster, r: int) -> None:
    open_decode_record(cluster, r)
    routing.enter(cluster.decode, r)


@jit
def open_decode_record(cluster: Cluster, r: int) -> None:
    """There it arrives now, with no prompt to compute."""
    sim = cluster.decode.sim
    front, request = cluster.prefill.sim.requests[r], sim.requests[r]
    request.arrival_s = sim.clock.now_s
    request.input_tokens = request.target = request.prefilled = front.input_tokens
    request.max_tokens = cluster.decode.hidden.output_tokens[r]


@jit
def pass_on(cluster: Cluster) -> None:
    """Take up what either pool has posted."""
    prefill, decode = cluster.prefill, cluster.decode
    for at in range(prefill.sim.clock.posted):
        _prefilled(cluster, int(prefill.hidden.posted[at]))
    for at in range(decode.sim.clock.posted):
        r = int(decode.hidden.posted[at])
        if decode.sim.requests[r].stage == RESTORE:
            _seated(cluster, r)
        elif decode.sim.requests[r].stage == COMPLETED:
            _completed(cluster, r)
        else:
            _received(cluster, r)
    prefill.sim.clock.posted = decode.sim.clock.posted = 0


@jit
def _prefilled(cluster: Cluster, r: int) -> None:
    cluster.prefill.sim.requests[r].stage = DECODE
    if cluster.kv_transfer.reserves_first:
        _send(cluster, r)
    else:
        to_decode_pool(cluster, r)


@jit
def _seated(cluster: Cluster, r: int) -> None:
    if cluster.kv_transfer.reserves_first:
        request = cluster.decode.sim.requests[r]
        if cluster.prefill.sim.requests[r].prefilled == 0:  # After that, a restart's waits count as lost.
            request.queue_s = cluster.decode.sim.clock.now_s - request.arrival_s
        routing.enter(cluster.prefill, r)
    else:
        _send(cluster, r)


@jit
def _send(cluster: Cluster, r: int) -> None:
    """It sends what the decode rank's cache lacks, and has arrived when both ports have carried that."""
    link, sender, receiver = cluster.kv_transfer, cluster.prefill.sim, cluster.decode.sim
    request, now_s = receiver.requests[r], receiver.clock.now_s
    size_bytes = (request.target - request.computed) * link.bytes_per_token + link.bytes_per_request
    sent_s = _carry(sender.replicas[sender.requests[r].replica], now_s, size_bytes / link.send_bytes_per_s)
    taken_s = _carry(receiver.replicas[request.replica], now_s, size_bytes / link.receive_bytes_per_s)
    arrives_s = max(sent_s, taken_s) + link.latency_s
    request.restore_s = arrives_s - now_s
    timers.start(cluster.decode.hidden.timers, links.request_timer(cluster.decode, r), arrives_s)


@jit
def _carry(rank: Replica, now_s: float, duration_s: float) -> float:
    """A rank's port serves its transfers in order. Returns when it is done with this one."""
    rank.port_free_s = max(rank.port_free_s, now_s) + duration_s
    return rank.port_free_s


@jit
def _received(cluster: Cluster, r: int) -> None:
    sim = cluster.prefill.sim
    replica = int(sim.requests[r].replica)
    kv.release(sim, r, replica, int(sim.requests[r].target))
    if sim.replicas[replica].waiting:
        fluid.wake(cluster.prefill, replica, False)
    fleet.note_emptier(sim, replica)


@jit
def _completed(cluster: Cluster, r: int) -> None:
    """The decode record's `queue_s` ends as all that the pool added to TTFT, but for the transfer."""
    sim = cluster.prefill.sim
    front, request = sim.requests[r], cluster.decode.sim.requests[r]
    front.queue_s = max(front.queue_s - request.queue_s, 0.0)
    request.queue_s += max(request.first_token_s - front.first_token_s - request.restore_s, 0.0)
    front.first_token_s = request.first_token_s
    front.preemptions += request.preemptions
    lifecycle.end(sim, r, COMPLETED)
