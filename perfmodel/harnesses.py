"""The profiling harnesses as a function. Calling it loads none of the analysis stack."""

from pathlib import Path
from typing import Any

from perfmodel.errors import InputError, unknown_name


def profile(harness: str, out: str | Path, **options: Any) -> dict[str, Any]:
    """Run `kernels`, `transfer` or `endpoint`, and write timing tables to `out`. Options are its flags."""
    from inspect import signature

    from perfmodel_profiling import HARNESSES, ProfileError, cli

    if harness not in HARNESSES:
        raise unknown_name("harness", harness, HARNESSES)
    run = cli.harness(harness).run
    for name in options.keys() - signature(run).parameters:
        raise unknown_name("option", name, signature(run).parameters)
    try:
        return run(out, **options)
    except ProfileError as error:
        raise InputError(str(error)) from error
