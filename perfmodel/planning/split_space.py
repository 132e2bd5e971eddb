"""The splits that a decision is made among: each pool's candidates, any two of which make a cluster."""

from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from perfmodel.errors import InputError, collected_warnings, concerning
from perfmodel.options.declared import ROLES, Scenario, keys_of
from perfmodel.options.option import SERVER
from perfmodel.planning.candidates import Candidate, kind_of, listed_scenarios, priced, runnable
from perfmodel.planning.pool_work import Worker, ranked_workers
from perfmodel.planning.space import (
    base_case,
    distinct,
    installable_forms,
    layouts_of,
    search_space,
    searched_cases,
)
from perfmodel.serving.needs import split_beyond_stock
from perfmodel.spec import ClusterSpec, Pool
from perfmodel.study.case import Case
from perfmodel.study.pools import DecodeSide
from perfmodel.study.server import Server, open_servers
from perfmodel.workload import Trace

_NO_TIERS = {"dram": "0", "nvme": "0", "offload": None}
"""A decode pool has none."""

Pair = tuple[Worker, ...]
"""The prefill pool's and the decode pool's."""


@dataclass(frozen=True, eq=False)
class Pools:
    """Candidates of one GPU, engine and precision for each pool, as cases of one pool."""

    prefill: list[Candidate]
    decode: list[Candidate]

    @property
    def kind(self) -> tuple[str, ...]:
        """That of one pool that does both, if the two are alike."""
        prefill, decode = (kind_of(each[0].case) for each in (self.prefill, self.decode))
        return prefill if prefill == decode else prefill + decode

    @property
    def pairs(self) -> int:
        return len(self.prefill) * len(self.decode)

    def ranked(self) -> tuple[list[Worker], list[Worker]]:
        return ranked_workers(self.prefill, self.decode)

    def without_offload(self, split: Candidate) -> Candidate | None:
        """None if it has no offload, or if the user asked for one."""
        is_optional = not all(each.deployment.offloads for each in self.prefill)
        return split.changed(dram="0") if is_optional and split.deployment.offloads else None

    def on(self, trace: Trace) -> "Pools":
        sides = (self.prefill, self.decode)
        return Pools(
            *([replace(each, case=replace(each.case, trace=trace)) for each in own] for own in sides)
        )


def can_join(pair: Pair) -> bool:
    """Whether the engine can send KV from the one to the other."""
    prefill, decode = (each.candidate.deployment for each in pair)
    cluster = ClusterSpec((Pool("prefill", prefill, 1), Pool("decode", decode, 1)))
    return not split_beyond_stock(cluster, prefill.backend.policy, None)


def joined(prefill: Worker, decode: Worker) -> Candidate:
    """The split of these two, with one replica in each pool unless the user gave a count."""
    first, second = prefill.candidate.case, decode.candidate.case
    scenario = _split_scenario(first.scenario, second.scenario)
    with collected_warnings():  # Opening each pool's candidates gave them.
        server, decoder = open_servers(scenario)
    assert decoder
    side = DecodeSide(_loaded(decoder, decode), scenario.pool("decode").replicas or 1, decode.work_s)
    case = replace(
        first, scenario=scenario, server=_loaded(server, prefill), work_s=prefill.work_s, decode=side
    )
    return replace(prefill.candidate, case=case.resized(scenario.pool("prefill").replicas or 1))


def _loaded(server: Server, worker: Worker) -> Server:
    return worker.server if worker.server.deployment == server.deployment else server


def _split_scenario(prefill: Scenario, decode: Scenario) -> Scenario:
    """What the two share stays at the top level."""
    own = [dict(prefill), dict(decode) | _NO_TIERS]
    keys = sorted(key for key in keys_of(SERVER) if own[0][key] != own[1][key] or key == "replicas")
    unset = {key: Scenario.model_fields[key].default for key in keys}
    pools = ({key: each[key] for key in keys if each[key] != unset[key]} for each in own)
    return prefill.model_copy(update=unset).with_pools(*pools)


def installable(scenario: Scenario, given: list[Candidate]) -> tuple[list[Candidate], list[Pools]]:
    """The deployments of one pool to choose among, and the splits. A search has no `given` ones."""
    if scenario.is_split:
        return [], _searched_splits(scenario) if scenario.search else _given_splits(given)
    candidates = search_space(scenario) if scenario.search else installable_forms(given)
    return candidates, _splits_beside(candidates) if scenario.search and scenario.split == "auto" else []


def _splits_beside(candidates: list[Candidate]) -> list[Pools]:
    """Those that a search weighs against these deployments of one pool, whose layouts and limits they use."""
    unsized = [
        replace(
            each, case=replace(each.case, scenario=each.case.scenario.model_copy(update={"replicas": None}))
        )
        for each in candidates
        if _can_send(each)
    ]
    return _grouped([(each, each) for each in unsized])


def _can_send(candidate: Candidate) -> bool:
    """An endpoint's timings are of a server that does both."""
    return bool(candidate.deployment.hardware.network_gb_per_s) and not (
        (candidate.case.scenario.fitted or candidate.case.scenario.timings)
        and candidate.case.server.step_model.basis == "endpoint"
    )


def _given_splits(candidates: list[Candidate]) -> list[Pools]:
    """The user's splits as the engine can run them."""
    pairs = []
    for each in candidates:
        prefill, decode = (
            installable_forms([replace(each, case=one_pool(each.case, role))]) for role in ROLES
        )
        pairs += [(first, decode[0]) for first in prefill if decode]
    return _grouped(pairs)


def one_pool(case: Case, role: str) -> Case:
    server = case.servers[ROLES.index(role)]
    return replace(case, scenario=case.scenario.pool(role), server=server, decode=None)


def _searched_splits(scenario: Scenario) -> list[Pools]:
    """With the values that a search tries for what the user left unset in each pool."""

    def layouts(listed: Scenario) -> list[Any]:
        found = []
        for role in ROLES:
            with concerning(f"In the {role} pool"):
                found.append(layouts_of(listed.pool(role)))
        return found

    listed = runnable(listed_scenarios(scenario), layouts)
    first = _split_scenario(*(own[0][0] for own in listed[0][1]))
    base = replace(base_case([own for own, _ in listed], first), decode=None)
    sides = [[searched_cases(base, own) for own in both] for _, both in listed]
    prices = priced(scenario, [case for both in sides for own in both for case in own])[0].prices
    pairs = []
    for prefill, decode in sides:
        first_of = Candidate(prefill[0], prices), Candidate(decode[0], prices)
        pairs += [(Candidate(case, prices), first_of[1]) for case in prefill]
        pairs += [(first_of[0], Candidate(case, prices)) for case in decode]
    return _grouped(pairs)


def _grouped(pairs: list[tuple[Candidate, Candidate]]) -> list[Pools]:
    """Each pool's candidates, apart by whatever the two must agree on."""

    def agreed(pair: tuple[Candidate, Candidate]) -> tuple[Any, ...]:
        drafts = ((each.deployment.draft_tokens, each.deployment.accept) for each in pair)
        return *(kind_of(each.case) for each in pair), *drafts, pair[0].case.scenario.router or ""

    groups = (zip(*alike, strict=True) for _, alike in groupby(sorted(pairs, key=agreed), agreed))
    return [Pools(*(distinct(list(own)) for own in sides)) for sides in groups]


def check_split(scenario: Scenario) -> Scenario:
    """With --split always, two pools that set nothing of their own."""
    if scenario.split == "never" and scenario.is_split:
        raise InputError("--split never rules out --prefill and --decode. Leave one or the other out.")
    return scenario.with_pools({}, {}) if scenario.split == "always" and not scenario.is_split else scenario
