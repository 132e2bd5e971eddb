"""The kernel fits' mean errors on measured rows that they did not see, for every GPU with timings."""

import argparse
from collections.abc import Callable, Iterable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from perfmodel.latency import fit_step_model
from perfmodel.latency.kernels.boosted import fit_kernel
from perfmodel.latency.kernels.borrowing import borrowed_table
from perfmodel.latency.kernels.schema import FAMILIES, MODEL_FAMILIES, Rows, select
from perfmodel.latency.kernels.timings import read_timings
from perfmodel.latency.layers.fit import shipped_fit, shipped_table
from perfmodel.latency.sources import SHIPPED, shipped_families
from perfmodel.spec import Deployment, hardware_names, load_hardware, load_model

GPUS = [name for name in hardware_names() if (SHIPPED / name).is_dir()]
SAMPLE_ROWS = 4000

table_of = cache(shipped_table)


def mean_error(predicted: ArrayLike, rows: Rows) -> str:
    return f"{np.abs(predicted / rows['seconds'] - 1).mean():.1%}"


def held_out(name: str) -> list[str]:
    return [f"{shipped_fit(load_hardware(name), family)[1].mape:.1%}" for family in FAMILIES]


def model_families(name: str) -> list[str]:
    """The range over the engines that were timed on this GPU."""
    cells = []
    for family in MODEL_FAMILIES:
        engines = [
            each.backend for each, has in shipped_families().items() if each.gpu == name and family in has
        ]
        errors = sorted(shipped_fit(load_hardware(name), family, engine)[1].mape for engine in engines)
        cells.append(
            "-".join(dict.fromkeys(f"{error:.1%}" for error in errors[:1] + errors[-1:])) or "no rows"
        )
    return cells


def windows(name: str) -> list[str]:
    """The tables of a model with gpt-oss's heads and only window layers, at every TP up to 8."""
    files = [SHIPPED / name / f"{phase}_attention.parquet" for phase in ("decode", "prefill")]
    tables = read_timings(files)
    decode, prefill = tables["decode_attention"].rows, tables["prefill_attention"].rows
    if not decode["window"].any():
        return ["no rows"] * 4
    cells = []
    for window_layers in (1, 0):
        model = load_model("gpt-oss-120b").model_copy(update={"layers": 1, "window_layers": window_layers})
        errors: list[list[ArrayLike]] = [[], []]
        for tp in (1, 2, 4, 8):
            table = fit_step_model(Deployment(model=model, hardware=load_hardware(name), tp=tp)).gpu_table
            d, p = (select(rows, _of_gpt_oss(rows, tp)) for rows in (decode, prefill))
            prefill_s = table.prefill_launch_s + p["batch"] * table.prefill(p["tokens"], 0)
            errors[0].append(table.decode(d["batch"], d["batch"] * d["context"]) / d["seconds"] - 1)
            errors[1].append(prefill_s / p["seconds"] - 1)
        pooled = map(np.concatenate, errors)
        cells += [f"{np.abs(error).mean():.0%} ({np.median(error):+.0%})" for error in pooled]
    return cells


def _of_gpt_oss(rows: Rows, tp: int) -> np.ndarray:
    wanted = {"kv_dtype": "bf16", "heads": 64 // tp, "kv_heads": 8 // tp, "head_dim": 64, "window": 128}
    longer = rows["context" if "context" in rows else "tokens"] > 128
    return longer & np.all([rows[column] == value for column, value in wanted.items()], axis=0)


def borrowing(name: str) -> list[str]:
    """`name` as if it had no timings: from all the other GPUs, and from GB200 alone."""
    gpu, gb200, cells = load_hardware(name), load_hardware("gb200"), []
    for family in FAMILIES:
        own = table_of(name, family)
        rows = select(own.rows, np.random.default_rng(0).permutation(len(own))[:SAMPLE_ROWS])
        others = [(table_of(other, family), load_hardware(other)) for other in GPUS if other != name]
        pooled = mean_error(
            fit_kernel(family, borrowed_table(others, gpu).rows, gpu).seconds(rows, gpu), rows
        )
        alone = "-" if gpu == gb200 else mean_error(shipped_fit(gb200, family)[0].seconds(rows, gpu), rows)
        cells.append(f"{pooled} / {alone}")
    return cells


CHECKS: dict[str, tuple[Callable[[str], list[str]], Iterable[str]]] = {
    "held-out": (held_out, FAMILIES),
    "models": (model_families, MODEL_FAMILIES),
    "windows": (windows, ("decode (median)", "prefill (median)", "decode, no rule", "prefill, no rule")),
    "borrowing": (borrowing, [f"{family}: all others / gb200" for family in FAMILIES]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CHECKS, help="one table; all take several minutes")
    only = parser.parse_args().only
    for title in [only] if only else CHECKS:
        check, columns = CHECKS[title]
        print("\n|", " | ".join([title, *columns]), "|")
        for name in GPUS:
            print("|", " | ".join([name, *check(name)]), "|", flush=True)


if __name__ == "__main__":
    main()
