"""Turns what a file records of a run into an experiment, and keeps count of what had to be assumed."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from perfmodel.analysis.scenario import Scenario
from perfmodel.analysis.server import Server, open_server
from perfmodel.analysis.validation.experiment import Experiment
from perfmodel.errors import InputError, warn
from perfmodel.limits import MAX_MEASURED_REQUESTS
from perfmodel.measurements import Load, Requests
from perfmodel.workload import PrefixTree, Trace
from perfmodel.workload.trace import DEFAULT_CLASS, Floats, Ints

LENGTH_SPREAD = 0.2
REQUESTS_PER_CLIENT = 10
OPEN_LOOP_REQUESTS = 1000
_TIGHTER_MEMORY = (0.95, 0.98, 1.0)
_STATED = ("model", "hardware", "tp", "weights", "kv_dtype", "chunk", "max_batch")


@dataclass
class Setups:
    """It is never shown a measurement. Options override the file, and a stock server fills the gaps."""

    scenario: Scenario
    _servers: dict[Scenario, Server] = field(default_factory=dict)
    _experiments: dict[Any, Experiment] = field(default_factory=dict)
    _assumed: dict[str, Counter[str]] = field(default_factory=dict)
    _notes: dict[str, None] = field(default_factory=dict)

    def experiment(self, place: str, recorded: dict[str, Any], work: Load | Requests) -> Experiment:
        """Repeats of one run get the same object, so that it is replayed once."""
        scenario = self._merged(place, recorded)
        if (key := (scenario, work)) not in self._experiments:
            try:
                trace = self._load_trace(work) if isinstance(work, Load) else self._request_trace(work)
                server = self._server_for(scenario, int((trace.input_tokens + trace.output_tokens).max()))
            except InputError as error:
                raise InputError(f"{place}: {error}") from None
            clients = scenario.clients or work.clients
            self._experiments[key] = Experiment(server, trace, clients, scenario.replicas or 1)
        self._count_assumed(scenario, self._experiments[key].server)
        return self._experiments[key]

    @property
    def assumptions(self) -> list[str]:
        flags = [
            f"--{key.replace('_', '-')} {' or '.join(value for value, _ in values.most_common())}"
            for key, values in self._assumed.items()
        ]
        unrecorded = f"Not recorded, so taken as: {', '.join(flags)}. Those options override it."
        of_servers = (line for each in self._experiments.values() for line in each.server.timing_assumptions)
        return [
            *([unrecorded] if flags else []),
            *self._notes,
            "The scheduler is stock vLLM's, and KV is not offloaded unless --dram or --nvme says so.",
            *dict.fromkeys(of_servers),
        ]

    def _merged(self, place: str, recorded: dict[str, Any]) -> Scenario:
        given = self.scenario.model_dump(exclude_unset=True)
        in_file = Scenario.parse(recorded, place).model_dump(exclude_unset=True)
        for key in in_file.keys() & given.keys():
            if in_file[key] != given[key]:
                warn(f"--{key.replace('_', '-')} {given[key]} overrides the file's {in_file[key]}.")
        return Scenario.parse(in_file | given, place)

    def _server_for(self, scenario: Scenario, longest: int) -> Server:
        """The server ran these requests, so it had the memory for them."""
        is_stated = scenario.kv_tokens or scenario.gpu_memory_utilization or scenario.max_model_len
        problem = None
        for share in (None, *(() if is_stated else _TIGHTER_MEMORY)):
            try:
                server = self._open(
                    scenario.model_copy(update={"gpu_memory_utilization": share}) if share else scenario
                )
            except InputError as error:
                problem = problem or error
                continue
            deployment = server.deployment
            if longest <= deployment.longest_request:
                return server
            problem = InputError(
                f"a request of {longest:,} tokens is {deployment.rejection} "
                f"({deployment.longest_request:,} at most). Check the options that describe the server."
            )
        raise problem or AssertionError

    def _open(self, scenario: Scenario) -> Server:
        if scenario not in self._servers:
            self._servers[scenario] = open_server(scenario, measured=True)
        return self._servers[scenario]

    def _count_assumed(self, scenario: Scenario, server: Server) -> None:
        deployment = server.deployment
        keys = [*_STATED, *(() if deployment.kv_tokens else ("gpu_memory_utilization",))]
        values = {key: getattr(deployment, key) for key in keys} | {"replicas": 1}
        for key, value in values.items():
            if getattr(scenario, key) is None:
                self._assumed.setdefault(key, Counter())[str(getattr(value, "name", value))] += 1

    def _load_trace(self, load: Load) -> Trace:
        scenario, rng = self.scenario, np.random.default_rng(self.scenario.seed)
        count, clients = scenario.requests or load.requests, scenario.clients or load.clients
        if count is None:
            count = REQUESTS_PER_CLIENT * clients if clients else OPEN_LOOP_REQUESTS
            each = f"{REQUESTS_PER_CLIENT} requests a client" if clients else f"{count:,} requests"
            self._notes[f"A run has {each} (--requests), and its means include the opening ones."] = None
        if count > MAX_MEASURED_REQUESTS:
            raise InputError(f"a run of {count:,} requests is beyond the limit of {MAX_MEASURED_REQUESTS:,}.")
        spread = LENGTH_SPREAD if scenario.length_spread is None else scenario.length_spread
        # Nominal lengths are the longest; mean ones lie in the middle.
        top = 1.0 if load.nominal else 1 / (1 - spread / 2)
        if scenario.length_spread is None:
            stated = "the nominal" if load.nominal else "their mean"
            note = f"Lengths are uniform in {top * (1 - spread):.0%}-{top:.0%} of {stated} (--length-spread)."
            self._notes[note] = None

        def lengths(tokens: float) -> Ints:
            shares = 1 - spread * (rng.permutation(count) + 0.5) / count
            return np.maximum(1, np.rint(tokens * top * shares)).astype(np.int64)

        inputs, outputs = lengths(load.input_tokens), lengths(load.output_tokens)
        zeros = np.zeros(count, np.int64)
        arrival_s = self._arrivals_s(count, load)
        return Trace(
            "run", arrival_s, inputs, outputs, zeros, (DEFAULT_CLASS,), zeros, PrefixTree.empty(count)
        )

    def _request_trace(self, work: Requests) -> Trace:
        # A closed loop's start times follow from its latencies, so replaying them would leak the answer.
        if work.timed and not (work.clients or self.scenario.clients):
            return work.trace
        return replace(work.trace, arrival_s=self._arrivals_s(len(work.trace), work))

    def _arrivals_s(self, count: int, work: Load | Requests) -> Floats:
        rate = self.scenario.request_rate or work.request_rate
        if rate is None:
            return np.zeros(count)
        self._notes["Arrival times are not recorded: they are drawn at the run's rate (--seed)."] = None
        gaps = np.random.default_rng(self.scenario.seed).gamma(work.burstiness, 1 / work.burstiness, count)
        return (np.cumsum(gaps) - gaps[0]) / rate
