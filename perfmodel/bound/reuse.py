"""What it costs to carry a shared block from one user to the next: Eq. 2's tiers and links.

Part 4 of the proof. Give each interval five more prices q(t) >= 0: for a token-second in HBM, DRAM and NVMe,
and for a token over the host link and the NVMe link. Let K be one replica's five capacities, and W the
priced total of what a schedule holds and moves. No capacity is exceeded, so

    W <= R × sum of K . q(t) × length(t)                                          (3)

Order a run's feasible users by arrival. If user j arrives after the first-token deadlines of all those
before it, its *gap* runs from the last of these deadlines to its arrival. Its *span* starts with the gap and
ends at its own deadline. If j is served, each token of the run adds to V + W, inside the span, at least the
least of the following. Holding is priced over the gap, and the rest at the span's lowest prices.

- Kept: holding it in HBM.
- From DRAM: holding it in the cheaper of HBM and DRAM in each interval, and the host link.
- From NVMe: holding it in the cheapest of all three, and both links.
- Recomputed: one prefill token and its causal area.

To see this, note that the token is in some replica's HBM during j's prefill, and follow that copy back to
the step that computed it. If that step began inside the span, the token was recomputed. Otherwise the copy
is in some tier throughout the gap. If that is not always HBM, take a moment when it is lower down. No
transfer to HBM is then under way, since that would count against HBM, so one crosses a host link later in
the span. If the copy is ever in NVMe during the gap, it crosses an NVMe link for the same reason.

Call the sum over the run's tokens gap(j, v). A token's area grows with its place in the prompt, so the sum
is taken as an integral over places, which is no larger because a minimum of linear costs is concave.

Nothing is charged twice. One run's spans do not overlap. A run leaves out any block that ends a prompt.
Owned context is paid for in (1) and token-seconds in (3), each of which holds by itself, and running
requests are charged nothing in (3). The run's one computation ends by the deadline of the first served user
i, before any later span. If i is the first user it has no gap, and v costs at least narrow(v) plus the
served users' gaps. Otherwise gap(i, v) may stand for that very computation, and v costs at least the later
served users' gaps plus the larger of wide(v) and gap(i, v). That is at least gap(i, v) + entry(v), where

    entry(v) = max(0, wide(v) - the largest gap(j, v) of any user)

So (2) holds for V + W, with entry(v) in place of wide(v) and each request's gaps added to its cost. The
certificate gains the right side of (3).
"""

from dataclasses import dataclass

import numpy as np

from perfmodel.bound.steps import AREA, PREFILL
from perfmodel.bound.windows import lowest_prices
from perfmodel.spec import Deployment
from perfmodel.workload.trace import Floats, Ints

# The rows of every array of reuse prices or capacities. A tier is used in token-seconds, a link in tokens.
HBM, DRAM, NVME, HOST_LINK, NVME_LINK = range(5)
STORES = 5
TIERS = [HBM, DRAM, NVME]
LINKS = [HOST_LINK, NVME_LINK]


@dataclass(frozen=True, eq=False)
class Gaps:
    """One entry for each run of shared blocks and each user that arrives after all earlier ones are due."""

    user: Ints
    """Its place among the feasible requests."""
    node: Ints
    first_token: Floats
    """Where the run begins in the prompt."""
    tokens: Floats
    start_s: Floats
    """The last first-token deadline of the earlier feasible users."""
    arrival_s: Floats
    deadline_s: Floats

    def recomputed(self) -> Floats:
        """The tokens and the causal area of computing each run again."""
        return np.array([self.tokens, self.tokens * (self.first_token + self.tokens / 2)])


def store_capacity(deployment: Deployment) -> Floats:
    """One replica's tokens in each tier, and its tokens a second over each link."""
    blocks = np.array([deployment.kv_blocks, deployment.dram_blocks, deployment.nvme_blocks], np.float64)
    links = deployment.links
    bytes_per_s = np.array([links[name].bytes_per_s if name in links else 0.0 for name in ("host", "nvme")])
    of_rank = np.append(blocks * deployment.block_size, bytes_per_s / deployment.kv_bytes_per_token)
    return deployment.dp * of_rank


def gap_cost(gaps: Gaps, edges_s: Floats, prices: Floats, store_prices: Floats) -> Floats:
    """Per gap, the least that keeping, restoring or recomputing its tokens can cost."""
    if not store_prices[HBM].any():
        return np.zeros(len(gaps.user))
    rows = np.vstack([prices[[PREFILL, AREA]], store_prices[LINKS]])
    prefill, area, host, nvme = lowest_prices(gaps.start_s, gaps.deadline_s, edges_s, rows)
    in_hbm, down_to_dram, down_to_nvme = (
        _holding_cost(gaps, edges_s, cheapest) for cheapest in np.minimum.accumulate(store_prices[TIERS])
    )
    kept = np.minimum(in_hbm, host + np.minimum(down_to_dram, down_to_nvme + nvme))

    # Later tokens cost more to recompute, so a run's head may be recomputed and its tail kept.
    first = prefill + area * gaps.first_token
    all_or_none = np.where(kept > first, np.inf, 0.0)
    with np.errstate(over="ignore"):
        head = np.divide(kept - first, area, out=all_or_none, where=area > 0).clip(0, gaps.tokens)
    return head * (first + area * head / 2) + (gaps.tokens - head) * kept


def _holding_cost(gaps: Gaps, edges_s: Floats, price: Floats) -> Floats:
    """Of one token, throughout each gap."""
    so_far = np.append(0.0, np.cumsum(price * np.diff(edges_s)))
    return np.interp(gaps.arrival_s, edges_s, so_far) - np.interp(gaps.start_s, edges_s, so_far)
