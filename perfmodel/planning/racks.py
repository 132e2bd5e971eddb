"""How many replicas a fleet holds, when none that fits one NVLink domain may lie across two.

The GPUs fill whole domains, and the rest are one smaller domain.
"""

import numpy as np

from perfmodel.spec import Deployment
from perfmodel.workload.trace import Ints


def _domain(gpus: int, *replicas: Deployment) -> int:
    """With GPUs of two kinds, or replicas that span domains anyway, only the total counts."""
    domain = replicas[0].hardware.nvlink_gpus or gpus
    is_one_kind = len({each.hardware.kind for each in replicas}) == 1
    return domain if is_one_kind and max(each.gpus for each in replicas) <= domain else gpus


def _held(gpus: int, domain: int, size: int) -> int:
    return gpus // domain * (domain // size) + gpus % domain // size


def most_replicas(gpus: int, replica: Deployment) -> int:
    return _held(gpus, _domain(gpus, replica), replica.gpus)


def split_sizes(gpus: int, prefill: Deployment, decode: Deployment) -> Ints:
    """Rows of (prefill, decode) replicas: each count of the larger replica, and all the others that fit."""
    domain, (small, large) = _domain(gpus, prefill, decode), sorted((prefill.gpus, decode.gpus))
    if large > gpus:
        return np.empty((0, 2), np.int64)
    (whole, rest), each = divmod(gpus, domain), domain // large
    counts = np.arange(1, _held(gpus, domain, large) + 1)
    filled = np.minimum(counts // each, whole)
    begun = (counts - filled * each) * large
    others = filled * (domain % large // small) + np.where(
        filled < whole,
        (domain - begun) // small + (whole - filled - 1) * (domain // small) + rest // small,
        (rest - begun) // small,
    )
    columns = (counts, others) if prefill.gpus >= decode.gpus else (others, counts)
    return np.column_stack(columns)[others > 0]
