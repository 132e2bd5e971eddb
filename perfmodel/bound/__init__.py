"""The most that any scheduler could serve, and the fewest replicas that could reach a target.

docs/bound.md states the rules that a scheduler must keep. The proof has four parts: `steps` (a finite check
covers every step), `alone` (some requests miss even alone), `certificate` (any prices give a bound) and
`reuse` (reuse has a price). It also relies on these rules: a hit is at most input - 1 tokens, computed in
the same step or an earlier one, even by a request that misses. The j-th decode reads input + j - 1 tokens.
A block spills down for nothing, and comes up from DRAM over a host link, or from NVMe over an NVMe link and
a host link. The link between replicas is free. `ranks` extends the proof to attention DP, and
`usage.decode_steps` to speculation, where a decode is one step of one request, whatever it yields.
`pools` (part 5) and `split` extend it to a prefill pool and a decode pool.

A request is *served* if it meets both limits. Its *prefill window* runs from its arrival for its TTFT limit
less the host delay. Its *decode window* starts then too, and lasts TPOT limit × (output - 1) longer.

A step has five *uses*: its prefill tokens; their causal area, q × (c + q / 2) for q tokens after c cached
ones, whose total does not depend on the chunking; its decodes; the context that they read; and the part of
that context that they own. A request owns a shared block unless the decode window of an earlier user, one
that could be served, is still open when it arrives. Each decode also owns its request's recurrent
state, counted as the tokens whose KV is as large.
"""

from perfmodel.bound.binding import Binding
from perfmodel.bound.certificate import Certificate
from perfmodel.bound.floor import replica_floor
from perfmodel.bound.pool_sizes import SplitSize, split_floor
from perfmodel.bound.solve import Bound, solve_bound
from perfmodel.bound.usage import OBJECTIVES, RateCard, objective_weights, offered_work_s, rate_card

__all__ = [
    "OBJECTIVES",
    "Binding",
    "Bound",
    "Certificate",
    "RateCard",
    "SplitSize",
    "objective_weights",
    "offered_work_s",
    "rate_card",
    "replica_floor",
    "solve_bound",
    "split_floor",
]
