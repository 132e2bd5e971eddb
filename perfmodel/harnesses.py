"""The profiling harnesses as a function. Calling it loads none of the analysis stack."""

from collections.abc import Sequence
from inspect import signature
from pathlib import Path
from typing import Any, TypedDict, Unpack

from perfmodel_profiling import HARNESSES, ProfileError, cli

from perfmodel.errors import InputError, unknown_name
from perfmodel.notebook.calling import with_keywords


class ProfileOptions(TypedDict, total=False):
    """The keywords of every harness's `run`. None stands for the harness's default."""

    quick: bool | None
    dry_run: bool | None
    # kernels and endpoint
    model: str | Path | None
    tp: int | None
    # kernels
    dp: int | None
    device: str | None
    weights: str | Sequence[str] | None
    kv_dtype: str | Sequence[str] | None
    backend: str | None
    # transfer
    scratch: str | Path | None
    drive_gpus: int | None
    nvbandwidth: str | Path | None
    fio: str | Path | None
    # endpoint
    url: str | None
    trace: str | Path | None
    timeout: float | None
    pause: float | None
    chunk: int | None
    max_batch: int | None
    kv_tokens: int | None
    max_model_len: int | None
    vocab: int | None
    max_input: int | None
    concurrency: int | None
    repeats: int | None
    hash_block: int | None


@with_keywords
def profile(harness: str, out: str | Path, **options: Unpack[ProfileOptions]) -> dict[str, Any]:
    """Run `kernels`, `transfer` or `endpoint`, and write timing tables to `out`. Options are its flags."""
    if harness not in HARNESSES:
        raise unknown_name("harness", harness, HARNESSES)
    run = cli.harness(harness).run
    taken = signature(run).parameters
    for name in options.keys() - taken:
        raise unknown_name("option", name, taken)
    given = {name: value for name, value in options.items() if value is not None}
    for name in taken.keys() - given - {"out"}:
        if taken[name].default is taken[name].empty:
            raise InputError(f"The {harness} harness needs the option {name}.")
    try:
        return run(out, **given)
    except ProfileError as error:
        raise InputError(str(error)) from error
