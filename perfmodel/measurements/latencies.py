"""What all formats share: the definition of TPOT, and the rules for what cannot be a measurement."""

import numpy as np

from perfmodel.errors import warn
from perfmodel.workload.trace import Floats, Ints


def time_per_output_token_s(decode_s: Floats, output_tokens: Ints) -> Floats:
    """TPOT as in `vllm bench serve`: the time after the first token, over the tokens after it."""
    return decode_s / np.where(output_tokens > 1, output_tokens - 1, np.nan)


def plausible(values_s: Floats, place: str, what: str, rows: Ints, item: str = "row") -> Floats:
    """The times, with NaN for any that is zero, negative or infinite."""
    bad = (values_s <= 0) | np.isinf(values_s)
    if bad.any():
        warn(
            f"{place}: {bad.sum():,} of {len(bad):,} values of {what} are zero, negative or infinite, "
            f"and count as not measured. The first is {item} {rows[bad].min() + 1}."
        )
    return np.where(bad, np.nan, values_s)
