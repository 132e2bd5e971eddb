"""One command's work against a server: a profile or a replay, and its summary."""

import statistics
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from perfmodel_profiling import ProfileError
from perfmodel_profiling.console import flag_of, tell
from perfmodel_profiling.endpoint import facts, replay, sweep, tables
from perfmodel_profiling.endpoint.client import Client
from perfmodel_profiling.endpoint.events import NO_CONNECTION, TIME_OUT
from perfmodel_profiling.endpoint.prompts import ASSUMED_VOCAB, Prompts
from perfmodel_profiling.endpoint.traces import Trace
from perfmodel_profiling.journal import Journal, Outcome, Point
from perfmodel_profiling.outputs import Provenance

ASSUMED_CHUNK = 2048
LEAST_LONGEST = 8 * sweep.SHORTEST_INPUT
_WARM_UP_TOKENS = 4
_SILENT_POINTS = 3


@dataclass(frozen=True)
class Extent:
    """How far a profile goes, where the server allows it."""

    longest: int
    clients: int
    repeats: int
    quick: bool
    pause_s: float

    def points(self, limits: Mapping[str, int]) -> list[Point]:
        limits = {"chunk": ASSUMED_CHUNK, **limits}
        room = min(limits.get(name, 2**40) for name in ("max_model_len", "kv_tokens"))
        if (longest := min(self.longest, room - sweep.SHORTEST_INPUT)) < LEAST_LONGEST // 2:
            raise ProfileError(f"A context of {room} tokens is too short to profile. Give the server more.")
        clients = min(self.clients, limits.get("max_batch", self.clients), limits["chunk"])
        return sweep.points(limits, longest, clients, self.repeats, self.quick)


@dataclass(frozen=True)
class Session:
    out: Path
    client: Client
    prompts: Prompts
    provenance: Provenance
    model: str
    limits: dict[str, int]

    @classmethod
    def open(cls, out: Path, client: Client, model: str | None, told: Mapping[str, int]) -> "Session":
        """What the user `told` overrides what the server reports."""
        found, address = facts.ask(client, model), client.address
        for name in sorted(told.keys() & found.limits.keys()):
            if told[name] != found.limits[name]:
                tell("Warning", f"{flag_of(name)} {told[name]} overrides the server's {found.limits[name]}.")
        limits, name = found.limits | dict(told), address.scrubbed(found.model) or "an unnamed model"
        client = replace(client, model=found.model, counts_chunks=found.engine in facts.COUNTING_ENGINES)
        provenance = Provenance(f"{name} at {address.url}", "server", "", f"{found.engine} {found.version}")
        return cls(out, client, Prompts(limits.pop("vocab", ASSUMED_VOCAB)), provenance, name, limits)

    def profile(self, extent: Extent) -> dict[str, Any]:
        points, journal = extent.points(self.limits), self._journal(tables.FAMILY, **self.limits)
        assumed = [name for name in ("chunk", "max_batch", "kv_tokens") if name not in self.limits]
        measure, silent = sweep.Sweep(self.client, self.prompts).measure, 0

        def measure_while_alive(point: Point) -> Outcome:
            nonlocal silent
            if silent == _SILENT_POINTS:
                raise ProfileError(
                    f"{self.client.address.url} did not answer at {silent} points in a row. What was "
                    "measured is kept: check the server and --timeout, then run the same command."
                )
            time.sleep(extent.pause_s)
            outcome = measure(point)
            silent = silent + 1 if outcome.get("failure") in (NO_CONNECTION, TIME_OUT) else 0
            return outcome

        if journal.remaining(points):
            self._warm_up()
        try:
            journal.measure("Timing the server", points, measure_while_alive)
        finally:
            limits = tables.with_assumed(
                {"chunk": ASSUMED_CHUNK} | self.limits, journal.results, extent.longest
            )
            if journal.results:
                path = tables.write_profile(
                    self.out, journal.results, self.provenance, self.model, limits, assumed
                )
        failures = [(each["failure"], each["detail"]) for _, each in journal.results if "failure" in each]
        summary = self._summary(path, len(journal.results), "points", failures)
        summary["lines"] += [
            f"  Assumed, since the server does not tell: {flag_of(name)} {limits[name]}" for name in assumed
        ] + [f"  Next: perfmodel fit --timings {self.out}"]
        return summary | {"limits": limits, "assumed": assumed}

    def replay(self, trace: Trace, name: str) -> dict[str, Any]:
        path = self.out / f"{name}{replay.RUN_SUFFIX}"
        journal = self._journal(f"{name}.run", trace=trace.digest, hash_block=trace.block)
        self._warm_up()
        try:
            replay.replay(trace, self.client, self.prompts, journal)
        finally:
            if rows := replay.run_rows(trace, journal):
                replay.write_run(path, rows, self.provenance)
        failures = [(row["status"], row["detail"]) for row in rows if row["status"] != replay.OK]
        summary = self._summary(path, len(rows), "requests", failures)
        good = [row for row in rows if row["status"] == replay.OK]
        ttft_s = statistics.fmean(row["ttft_s"] for row in good)
        tpots_s = [
            (row["e2e_s"] - row["ttft_s"]) / (row["output_tokens"] - 1)
            for row in good
            if row["output_tokens"] > 1
        ]
        tpot_s = statistics.fmean(tpots_s) if tpots_s else None
        means = f"  Mean TTFT {ttft_s * 1e3:,.1f} ms" + (
            f", mean TPOT {tpot_s * 1e3:,.2f} ms" if tpot_s else ""
        )
        summary["lines"] += [means, f"  Next: perfmodel validate {path} --timings DIR"]
        return summary | {"ttft_s": ttft_s, "tpot_s": tpot_s}

    def _journal(self, name: str, **settings: Any) -> Journal:
        server = {"server": self.provenance.device, "version": self.provenance.libraries}
        journal = Journal(self.out, name, server | settings)
        if journal.results:
            tell("Resuming", f"{len(journal.results):,} results in {self.out} are kept, not measured again.")
        return journal

    def _warm_up(self) -> None:
        """A server's first request is slow. One that fails twice shows that nothing can be measured."""
        for _ in range(2):
            body = self.client.body(self.prompts.fresh(sweep.SHORTEST_INPUT), _WARM_UP_TOKENS)
            if not (reply := self.client.complete(body, _WARM_UP_TOKENS)).failure:
                return
        raise ProfileError(
            f"A first request to {self.client.address.url} failed ({reply.failure}: {reply.detail}). The "
            "server must stream /v1/completions, honour ignore_eos, and take token ids below --vocab."
        )

    def _summary(
        self, path: Path, total: int, what: str, failures: Sequence[tuple[str, str]]
    ) -> dict[str, Any]:
        kinds, examples = Counter(kind for kind, _ in failures), dict(failures)
        failed = [f"{number:,} failed with {kind}: {examples[kind]}" for kind, number in kinds.items()]
        if len(failures) == total:
            raise ProfileError(f"None of the {what} could be measured: {'; '.join(failed)}. See {path}.")
        opening = f"Measured {total - len(failures):,} of {total:,} {what}: {path}"
        server = f"{self.provenance.device}, {self.provenance.libraries}"
        return {
            "file": str(path),
            "device": self.provenance.device,
            "libraries": self.provenance.libraries,
            what: total,
            "failures": dict(kinds),
            "lines": [opening, *(f"  {line}" for line in (server, *failed))],
        }
