"""Warns where an answer hangs on how much KV the engine really has."""

from perfmodel.errors import warn
from perfmodel.spec import Deployment
from perfmodel.workload.trace import Ints

_TIGHT_SHARE = 0.9


def warn_of_tight_kv(deployment: Deployment, lengths: Ints, seats: int) -> None:
    """`lengths` are the requests' inputs plus outputs, and `seats` the most that run at once."""
    size, window_blocks, engine = deployment.block_size, deployment.window_blocks, deployment.backend.title
    held = (deployment.kv_blocks - window_blocks) * size
    if (deployment.max_model_len or 0) > held + 1:
        warn(
            f"{engine} does not start with --max-model-len {deployment.max_model_len}: one such request must "
            f"fit in KV memory, which holds {held:,} tokens. Lower it, or raise --tp."
        )
    sure = deployment.sure_kv_blocks
    wanted = max(lengths.max() / size + window_blocks, seats * (lengths.mean() / size + window_blocks))
    fitting = lengths[lengths <= deployment.longest_request]
    may_not_fit = fitting.max(initial=0) - 1 > (sure - window_blocks) * size
    if may_not_fit or sure < min(wanted, _TIGHT_SHARE * deployment.kv_blocks):
        outcome = ", too few for the longest request" if may_not_fit else ""
        warn(
            f"KV memory is tight: {deployment.kv_capacity_tokens:,} tokens is an estimate, and {engine} may "
            f"have as few as {sure * size:,}{outcome}. Start it once, and give the size that it logs as "
            "--kv-tokens."
        )
