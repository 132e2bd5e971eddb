"""A fitted step-time model with its errors and caveats, and its form as plain JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from pydantic import NonNegativeFloat, PositiveInt

from perfmodel.errors import InputError
from perfmodel.files import check_format_version
from perfmodel.latency.calibration import VERSION_1_ERROR_BARS, Basis, ErrorBars
from perfmodel.latency.host import HostOverheads, LayerMix
from perfmodel.portable import UNVERSIONED_GRAPH_TOKENS
from perfmodel.portable.step_table import StepTable
from perfmodel.portable.stored import table_from_dict, table_to_dict
from perfmodel.spec import Deployment
from perfmodel.spec.base import Spec

FORMAT_VERSION = 2


class KernelScore(Spec):
    """One family's error on shapes that the fit did not see, and where its timings came from."""

    mape: NonNegativeFloat
    rows: PositiveInt
    held_out_rows: PositiveInt
    held_out_shapes: PositiveInt
    held_out_by: str
    """The columns whose values were held out together."""
    device: str
    source: str
    libraries: str


class MeasuredRange(Spec):
    """The largest sizes that the timings cover."""

    step_tokens: PositiveInt
    prompt_tokens: PositiveInt
    decodes: PositiveInt
    context: PositiveInt
    total_context: PositiveInt


class _Stored(Spec):
    format_version: int
    table: dict[str, NonNegativeFloat | dict[str, list[Any]]]
    kernels: dict[str, KernelScore]
    measured: MeasuredRange
    notes: list[str]
    layers: PositiveInt = 1
    graph_tokens: PositiveInt = UNVERSIONED_GRAPH_TOKENS
    mix: LayerMix = LayerMix()
    async_scheduling: bool = False
    overlaps_host: bool = False
    basis: Basis = "shipped"
    host: HostOverheads = HostOverheads()
    calibrated_on: str = ""
    error_bars: ErrorBars | None = None


@dataclass(frozen=True, eq=False)
class StepModel:
    gpu_table: StepTable
    """The step times before host overheads."""
    kernels: dict[str, KernelScore]
    measured: MeasuredRange
    notes: tuple[str, ...] = ()
    """What is extrapolated or borrowed for this deployment, whatever the workload."""
    layers: int = 1
    basis: Basis = "shipped"
    host: HostOverheads = HostOverheads()  # noqa: RUF009 - it is frozen
    calibrated_on: str = ""
    """The user's file that `host` was fitted to, if any."""
    error_bars: ErrorBars | None = None
    """None for the shipped ones."""
    graph_tokens: int = UNVERSIONED_GRAPH_TOKENS
    """The largest step that launches no kernels of its own."""
    mix: LayerMix = LayerMix()  # noqa: RUF009 - it is frozen
    async_scheduling: bool = False
    overlaps_host: bool = True
    """False in version 1, whose overheads are what the GPU waited for under either kind of scheduling."""

    @property
    def hides_host(self) -> bool:
        """Whether the host's work on a step is done while the GPU runs the one before."""
        return self.async_scheduling and self.overlaps_host

    @cached_property
    def table(self) -> StepTable:
        table = self.host.applied_to(
            self.gpu_table, self.layers, self.graph_tokens, self.mix, self.hides_host
        )
        return table.rising_for_ever()

    def run_as(self, deployment: Deployment) -> "StepModel":
        """One fit serves every version, batch limit and kind of scheduling."""
        graph_tokens, is_async = deployment.graph_tokens, deployment.async_scheduling
        if (graph_tokens, is_async) == (self.graph_tokens, self.async_scheduling):
            return self
        return replace(self, graph_tokens=graph_tokens, async_scheduling=is_async)

    def range_notes(
        self,
        longest_context: int,
        *,
        step_tokens: int = 0,
        decodes: int = 0,
        total_context: int = 0,
        prefills: bool = True,
    ) -> list[str]:
        """A sentence for each size that goes beyond the timings. `total_context` is one step's."""
        measured = self.measured
        checks = (
            (
                "Prefill attention was",
                measured.prompt_tokens,
                longest_context * prefills,
                "tokens of context",
            ),
            ("Decode attention was", measured.context, longest_context, "tokens of context"),
            ("Decode attention was", measured.decodes, decodes, "decodes a step"),
            ("Decode attention was", measured.total_context, total_context, "cached tokens a step"),
            ("GEMMs were", measured.step_tokens, step_tokens, "tokens a step"),
        )
        whole = "The server was" if self.basis == "endpoint" else ""
        return [
            f"{whole or subject} measured up to {reach:,} {unit}; {asked:,} is extrapolated."
            for subject, reach, asked, unit in checks
            if asked > reach
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "table": table_to_dict(self.gpu_table),
            "kernels": {family: score.model_dump() for family, score in self.kernels.items()},
            "measured": self.measured.model_dump(),
            "notes": list(self.notes),
            "layers": self.layers,
            "graph_tokens": self.graph_tokens,
            "mix": self.mix.model_dump(),
            "async_scheduling": self.async_scheduling,
            "overlaps_host": self.overlaps_host,
            "basis": self.basis,
            "host": self.host.model_dump(),
            "calibrated_on": self.calibrated_on,
            "error_bars": self.error_bars and self.error_bars.model_dump(mode="json"),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], source: object = "The step model") -> Self:
        """The inverse of `to_dict`. Raises an `InputError` that names `source` if the data is damaged."""
        if not isinstance(data, Mapping):
            raise InputError(f"{source}: a step model is a JSON object. Run `perfmodel fit` again.")
        check_format_version(str(source), "step model", data.get("format_version"), FORMAT_VERSION)
        try:
            stored = _Stored.parse(data)
            table = table_from_dict(stored.table)
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(f"{source}: {str(error).rstrip('.')}. Run `perfmodel fit` again.") from None
        rest = {name: value for name, value in stored if name not in ("format_version", "table", "notes")}
        if stored.format_version == 1:
            rest["error_bars"] = stored.error_bars or VERSION_1_ERROR_BARS
        return cls(gpu_table=table, notes=tuple(stored.notes), **rest)
