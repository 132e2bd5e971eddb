"""Turns what a file records of a run into an experiment, and keeps count of what had to be assumed."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from perfmodel.errors import InputError, concerning, warn
from perfmodel.measurements import Load, Requests
from perfmodel.options.declared import ROLES, Scenario
from perfmodel.sim import load_policy
from perfmodel.spec import load_backend
from perfmodel.spec.backend import DEFAULT_BACKEND
from perfmodel.spec.transfer import kv_link
from perfmodel.study.accuracy import timing_assumptions
from perfmodel.study.pools import DecodeSide
from perfmodel.study.server import Server, open_server
from perfmodel.validation.experiment import Experiment
from perfmodel.validation.traffic import Traffic

_TIGHTER_MEMORY = (0.95, 0.98, 1.0)
_STATED = ("model", "hardware", "tp", "weights", "kv_dtype", "chunk", "max_batch", "backend_version")
_SPLIT_ROUTER = "round-robin"
"""Dynamo's default, behind which the published split clusters ran."""


def _unstated(engine: str) -> dict[str, str]:
    """Published runs that name no version mostly predate async scheduling and the larger graphs.

    SGLang's recipes record FP8 KV where they use it. The other engines' runs fit it even where they do not.
    """
    kv_dtype = {"kv_dtype": "bf16"} if engine == "sglang" else {}
    return {"backend_version": load_backend(engine).oldest} | kv_dtype


def _pools(scenario: Scenario) -> list[Scenario]:
    return [scenario.pool(role) for role in ROLES] if scenario.is_split else [scenario]


class Unmodelled(InputError):
    """A well-formed run for which no simulation stands."""

    def __init__(self, place: str, reason: str) -> None:
        super().__init__(f"{place}: {reason}")
        self.reason = reason


@dataclass
class Setups:
    """It is never shown a measurement. Options override the file, and a stock server fills the gaps."""

    scenario: Scenario
    _servers: dict[tuple[Scenario, bool], Server] = field(default_factory=dict)
    _experiments: dict[Any, Experiment] = field(default_factory=dict)
    _assumed: dict[str, Counter[str]] = field(default_factory=dict)

    @cached_property
    def _traffic(self) -> Traffic:
        return Traffic(self.scenario)

    def experiment(self, place: str, recorded: dict[str, Any], work: Load | Requests) -> Experiment:
        """Repeats of one run get the same object, so that it is replayed once."""
        scenario = self._merged(place, recorded)
        if (key := (scenario, work)) not in self._experiments:
            try:
                experiment = self._set_up(scenario, work)
                if experiment.decode:
                    kv_link(experiment.cluster)
                self._experiments[key] = experiment
            except InputError as error:
                raise Unmodelled(place, str(error)) from None
        for own, server in zip(_pools(scenario), self._experiments[key].servers, strict=True):
            self._count_assumed(own, server)
        return self._experiments[key]

    def _set_up(self, scenario: Scenario, work: Load | Requests) -> Experiment:
        load_policy(load_backend().policy, scenario.router)
        clients, replicas = scenario.clients or work.clients, _pools(scenario)[0].replicas or 1
        if isinstance(work, Requests):
            trace = self._traffic.of_requests(work)
            longest = int((trace.input_tokens + trace.output_tokens).max())
            server, decode = self._servers_for(scenario, int(trace.input_tokens.max()), longest)
            return Experiment(server, trace, clients, replicas, scenario.router, decode=decode)
        server, decode = self._servers_for(scenario, *self._traffic.longest(work))
        decoding = decode or DecodeSide(server, replicas)
        trace, warm_up = self._traffic.of_load(work, decoding.server, decoding.replicas)
        duration_s = None if scenario.requests else work.duration_s
        is_cut_off = work.is_cut_off and duration_s is not None
        return Experiment(
            server, trace, clients, replicas, scenario.router, warm_up, duration_s, is_cut_off, decode
        )

    def _servers_for(self, scenario: Scenario, prompt: int, longest: int) -> tuple[Server, DecodeSide | None]:
        if not scenario.is_split:
            return self._server_for(scenario, longest), None
        servers, pools = [], _pools(scenario)
        for role, own, tokens in zip(ROLES, pools, (prompt + 1, longest), strict=True):
            with concerning(f"In the {role} pool"):
                servers.append(self._server_for(own, tokens, in_split=True))
        return servers[0], DecodeSide(servers[1], pools[1].replicas or 1)

    @property
    def assumptions(self) -> list[str]:
        flags = [
            f"--{key.replace('_', '-')} {' or '.join(value for value, _ in values.most_common())}"
            for key, values in self._assumed.items()
        ]
        unrecorded = f"Not recorded, so taken as: {', '.join(flags)}. Those options override it."
        servers = dict.fromkeys(server for each in self._experiments.values() for server in each.servers)
        of_servers = (line for server in servers for line in timing_assumptions(server))
        return [
            *([unrecorded] if flags else []),
            *self._traffic.notes,
            "The scheduler is the engine's own, and KV is not offloaded unless --dram or --nvme says so.",
            *dict.fromkeys(of_servers),
        ]

    def _merged(self, place: str, recorded: dict[str, Any]) -> Scenario:
        given = self.scenario.model_dump(exclude_unset=True)
        in_file = Scenario.parse(recorded, place).model_dump(exclude_unset=True)
        for key in in_file.keys() & given.keys() - set(ROLES):
            if in_file[key] != given[key]:
                warn(f"--{key.replace('_', '-')} {given[key]} overrides the file's {in_file[key]}.")
        stated = in_file | given
        for role in in_file.keys() & set(ROLES):
            own = {key: value for key, value in in_file[role].items() if key not in given}
            stated[role] = own | (given.get(role) or {})
        assumed = {} if self.scenario.fitted else _unstated(stated.get("backend") or DEFAULT_BACKEND)
        assumed |= {"router": _SPLIT_ROUTER} if stated.get("prefill") is not None else {}
        if "backend" not in stated and not self.scenario.fitted:
            self._assumed.setdefault("backend", Counter())[DEFAULT_BACKEND] += 1
        for key in assumed.keys() - stated.keys():
            self._assumed.setdefault(key, Counter())[assumed[key]] += 1
        return Scenario.parse(assumed | stated, place)

    def _server_for(self, scenario: Scenario, longest: int, in_split: bool = False) -> Server:
        """The server ran these requests, so it had the memory for them."""
        is_stated = scenario.kv_tokens or scenario.gpu_memory_utilization or scenario.max_model_len
        problem = None
        for share in (None, *(() if is_stated else _TIGHTER_MEMORY)):
            try:
                tighter = scenario.model_copy(update={"gpu_memory_utilization": share}) if share else scenario
                server = self._open(tighter, in_split)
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

    def _open(self, scenario: Scenario, in_split: bool) -> Server:
        if (key := (scenario, in_split)) not in self._servers:
            self._servers[key] = replace(open_server(scenario, measured=True), in_split=in_split)
        return self._servers[key]

    def _count_assumed(self, scenario: Scenario, server: Server) -> None:
        deployment = server.deployment
        keys = [*_STATED, *(() if deployment.kv_tokens else ("gpu_memory_utilization",))]
        values = {key: getattr(deployment, key) for key in keys} | {"replicas": 1}
        for key, value in values.items():
            if getattr(scenario, key) is None:
                self._assumed.setdefault(key, Counter())[str(getattr(value, "name", value))] += 1
