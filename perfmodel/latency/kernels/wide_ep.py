"""Converts AIConfigurator's tables of wide expert parallelism: all-to-all, and the experts behind it."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from perfmodel.errors import InputError, warn
from perfmodel.latency.kernels.families import copies_sent
from perfmodel.latency.kernels.schema import FORMAT_VERSION, LARGEST_SIZE
from perfmodel.spec.base import BYTES_PER_VALUE
from perfmodel.tabular import Table

_DTYPES = {"bfloat16": "bf16", "fp8": "fp8", "fp8_block": "fp8", "nvfp4": "nvfp4"}
_ROUTING = "power_law_1.01"
_DEEPEP_SMS = 20  # DeepEP's default, which the engines keep.
# With fewer tokens a GPU, the prefill kernel's rows show half a millisecond of eager launches.
_LEAST_PREFILL_TOKENS = 1024
_EXPERT_SIZES = {"hidden": "hidden_size", "inner": "inter_size", "experts": "num_experts", "top_k": "topk"}
_EXPERT_SIZES |= {"tp": "moe_tp_size", "ep": "moe_ep_size", "tokens": "num_tokens"}

Part = tuple[dict[str, Any], NDArray[np.bool_]]
"""Our columns for each of their rows, and the rows to keep."""


def is_wide(table: Table) -> bool:
    return "op_name" in table and _text(table, "op_name")[0] in _READERS


def convert(table: Table) -> Table | None:
    """One of those tables in our columns and units, or None if no row of it is of use."""
    family, reader = _READERS[_text(table, "op_name")[0]]
    library = np.char.add(np.char.add(np.char.lower(_text(table, "framework")), " "), _text(table, "version"))
    shared: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "family": family,
        "device": _text(table, "device"),
    }
    shared |= {"source": "aiconfigurator", "libraries": library}
    data = pa.concat_tables(
        pa.table({name: np.broadcast_to(each, len(table))[kept] for name, each in (shared | columns).items()})
        for columns, kept in reader(table)
    )
    if not len(data):
        warn(f"{table.source} is left out: none of its rows times a kernel as a server runs it.")
        return None
    return Table(table.source, data, None)


def _present(table: Table, name: str) -> str:
    if name not in table:
        raise InputError(f"{table.source} looks like one of AIConfigurator's tables, but has no {name}.")
    return name


def _text(table: Table, name: str) -> NDArray[np.str_]:
    codes, labels = table.labels(_present(table, name))
    return np.array(labels)[codes]


def _sizes(table: Table, name: str) -> NDArray[np.int64]:
    return table.counts(_present(table, name), LARGEST_SIZE)


def _dtypes(table: Table) -> NDArray[np.str_]:
    return np.array([_DTYPES.get(name, "") for name in _text(table, "moe_dtype")])


def _exchange(method: str, gpus: Any, sent_bytes: Any, seconds: Any) -> dict[str, Any]:
    return {
        "method": method,
        "gpus": gpus,
        "bytes": np.round(sent_bytes).astype(np.int64),
        "seconds": seconds,
    }


def _nvlink(table: Table) -> list[Part]:
    """TensorRT-LLM's one-sided kernels. The benchmark deals each token to as many GPUs as it can."""
    operation, gpus, dtypes = _text(table, "op_name"), _sizes(table, "moe_ep_size"), _dtypes(table)
    value_bytes = [
        BYTES_PER_VALUE.get(each, 0) for each in np.where(operation == "alltoall_dispatch", dtypes, "bf16")
    ]
    values = (
        _sizes(table, "num_tokens") * _sizes(table, "hidden_size") * np.minimum(gpus, _sizes(table, "topk"))
    )
    kept = np.isin(operation, ("alltoall_dispatch", "alltoall_combine")) & (dtypes != "")
    kept &= _text(table, "kernel_source") == "NVLinkOneSided"
    return [(_exchange("nvlink", gpus, values * value_bytes, table.numbers("latency") / 1e3), kept)]


def _deepep(table: Table) -> list[Part]:
    """Their times are microseconds. Tokens leave in FP8 and return in bf16. One machine's rows are kept."""
    is_low_latency = _text(table, "op_name")[0] == "ll"
    method, column = ("deepep_ll", "{}_avg_t_us") if is_low_latency else ("deepep", "{}_transmit_us")
    gpus = np.where(np.char.find(_text(table, "device"), "NVIDIA GB") >= 0, 4, 8)
    values = _sizes(table, "num_token") * _sizes(table, "hidden_size")
    values = values * copies_sent(method, _sizes(table, "num_topk"), gpus)
    kept = _sizes(table, "node_num") == 1
    if not is_low_latency:
        kept &= _sizes(table, "dispatch_sms") == _DEEPEP_SMS
    return [
        (
            _exchange(
                method,
                gpus,
                values * BYTES_PER_VALUE[dtype],
                table.numbers(_present(table, column.format(phase))) / 1e6,
            ),
            kept,
        )
        for phase, dtype in (("dispatch", "fp8"), ("combine", "bf16"))
    ]


def _experts(table: Table) -> list[Part]:
    """The busiest GPU under skewed routing, as in `moe`. Rebalanced rows are left out, as a check."""
    columns = {ours: _sizes(table, theirs) for ours, theirs in _EXPERT_SIZES.items()}
    dtypes = _dtypes(table)
    is_eager = (_text(table, "op_name") == "moe_context") & (
        columns["tokens"] < _LEAST_PREFILL_TOKENS * columns["ep"]
    )
    kept = (_text(table, "distribution") == _ROUTING) & (dtypes != "") & ~is_eager
    return [(columns | {"dtype": dtypes, "seconds": table.numbers(_present(table, "latency")) / 1e3}, kept)]


_NVLINK_OPERATIONS = ("prepare", "dispatch", "combine", "combine_low_precision")
_READERS = {
    **{f"alltoall_{name}": ("all_to_all", _nvlink) for name in _NVLINK_OPERATIONS},
    **dict.fromkeys(("ll", "normal"), ("all_to_all", _deepep)),
    **dict.fromkeys(
        ("wideep_moe", "wideep_moe_eplb", "moe_context", "moe_generation"), ("wide_moe", _experts)
    ),
}
