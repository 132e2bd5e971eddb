"""The deployments that can be installed today, among which a decision is made."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

from perfmodel.bound import offered_work_s
from perfmodel.errors import CannotRun, InputError, collected_warnings, warn
from perfmodel.options.declared import Scenario
from perfmodel.planning.candidates import Candidate, listed_scenarios, priced, runnable
from perfmodel.serving.needs import is_installable
from perfmodel.spec import Deployment, StepShape
from perfmodel.spec.backend import BACKENDS
from perfmodel.spec.shape import Parallelism
from perfmodel.study.case import Case, open_case, warn_of_limits
from perfmodel.study.server import Server, open_server

TPS, WIDER_TPS = (1, 2, 4, 8), (16, 32, 64)
"""A replica spans machines only if it fits on no fewer GPUs."""
DP_GPUS = (2, 4, 8, 16, 32, 64)
"""The sizes of replica that are tried with attention DP."""
CHUNKS = tuple(2**power for power in range(8, 15))
MAX_BATCHES = tuple(2**power for power in range(6, 11))
USUAL_CHUNK, USUAL_MAX_BATCH = 2048, 256
"""Where a search starts."""
PLAIN_ROUTER, CACHE_ROUTER = "round-robin", "prefix-aware"

Layout = tuple[Scenario, Server]


def installable_forms(candidates: list[Candidate]) -> list[Candidate]:
    """The user's deployments as the engine can run them, each also with any DRAM that the user gave it."""
    found = []
    for each in candidates:
        scenario, has_dram = each.case.scenario, each.deployment.dram_blocks > 0
        asks_for_dram = has_dram and (scenario.dram is not None or each.deployment.offload == "private")
        for dram in ("0", *([_size(each.deployment.dram_bytes)] if asks_for_dram else [])):
            changes = _as_installed(each.case, each.deployment, dram)
            found += [replace(each, case=case) for case in _varied(each.case, [changes])]
    return distinct(found)


def search_space(scenario: Scenario) -> list[Candidate]:
    """Every combination of the user's lists with the values that a search tries for what was left unset.

    The user's first deployment sets the pace and the default SLOs, as it does without a search.
    """
    listed = runnable(listed_scenarios(scenario), layouts_of)
    layouts = [layout for _, each in listed for layout in each]
    base = base_case([own for own, _ in listed], layouts[0][0])
    return distinct(priced(scenario, searched_cases(base, layouts)))


def searched_cases(base: Case, layouts: list[Layout]) -> list[Case]:
    """The base's requests and SLOs, on each layout at each of the limits that a search tries."""
    cases, work_s = list[Case](), dict[StepShape, float]()
    for own, server in layouts:
        # One figure serves all of a shape's limits, since it only ranks them and starts a count.
        if (shape := server.deployment.shape) not in work_s:
            usual = server.deployment.model_copy(update={"chunk": USUAL_CHUNK, "max_batch": USUAL_MAX_BATCH})
            work_s[shape] = offered_work_s(base.trace, usual, server.table)
        case = replace(base, scenario=own, server=server, work_s=work_s[shape])
        cases += _varied(case, _limits(case))
    if not cases:
        raise InputError("--search found nothing that the engine can start as it is. Leave --ep out.")
    return cases


def with_shared_tiers(candidate: Candidate, given: Scenario) -> Candidate:
    """With the KV tiers that a plan without a search would give it, if requests share anything to keep."""
    deployment, gpu = candidate.deployment, candidate.deployment.hardware
    has_defaults = given.preset in (None, "paper") and given.offload != "private" and _shares(candidate.case)
    changes: dict[str, Any] = {
        "offload": given.offload or ("shared" if given.preset in (None, "paper") else "private")
    }
    for tier, gib in (("dram", gpu.dram_gib), ("nvme", gpu.nvme_gib)):
        default = _size(gib * 2**30 * deployment.gpus) if has_defaults else "0"
        changes[tier] = getattr(given, tier) or default
    if not has_defaults and given.dram is None:
        changes["dram"] = candidate.case.scenario.dram or "0"
    scenario = candidate.case.scenario.model_copy(update=changes)
    return replace(candidate, case=replace(candidate.case, scenario=scenario, server=open_server(scenario)))


def base_case(listed: list[Scenario], first_layout: Scenario) -> Case:
    """A model may not fit at the default TP. Warnings are for the deployment that is chosen in the end."""
    with collected_warnings() as messages:
        for scenario in (*listed, first_layout):
            with suppress(CannotRun):
                case = open_case(scenario, sized=False)
                break
    with collected_warnings() as of_limits:
        warn_of_limits(case)
    for message in messages:
        if message not in of_limits:
            warn(message)
    return case


def layouts_of(scenario: Scenario) -> list[Layout]:
    """Each way to lay the model on a replica's GPUs, at the least limits, which take the least memory."""
    found: list[Layout] = []
    problem, has_one_shape = None, _has_one_shape(scenario)
    is_fixed = scenario.tp or scenario.kv_tokens or has_one_shape
    ranked = [] if scenario.dp or scenario.kv_tokens or has_one_shape else _dp_layouts(scenario)
    for tp in (scenario.tp,) if is_fixed else (*TPS, *WIDER_TPS):
        if tp in WIDER_TPS and (found or any(tp > _nvlink_gpus(server) for _, server in ranked)):
            break
        for spreads_experts in (False,) if scenario.ep or has_one_shape else (False, True):
            ep = (tp or Parallelism().tp) * (scenario.dp or 1) if spreads_experts else scenario.ep
            try:
                found.append(_layout(scenario.model_copy(update={"tp": tp, "ep": ep})))
            except CannotRun as error:
                problem = error if problem is None or (tp == TPS[-1] and not spreads_experts) else problem
    if not (found or ranked):
        raise problem or AssertionError
    return list({server.deployment: (own, server) for own, server in found + ranked}.values())


def _dp_layouts(scenario: Scenario) -> list[Layout]:
    """For each size, the most ranks that fit, with experts spread over all GPUs. A dense model has none."""
    found = []
    for gpus in (scenario.ep,) if scenario.ep else DP_GPUS:
        for tp in (scenario.tp,) if scenario.tp else TPS:
            if gpus > tp and gpus % tp == 0:
                with suppress(CannotRun):
                    found.append(
                        _layout(scenario.model_copy(update={"tp": tp, "dp": gpus // tp, "ep": gpus}))
                    )
                    break
    return found


def _nvlink_gpus(server: Server) -> float:
    return server.deployment.hardware.nvlink_gpus or math.inf


def _layout(scenario: Scenario) -> Layout:
    least = {"chunk": scenario.chunk or CHUNKS[0], "max_batch": scenario.max_batch or MAX_BATCHES[0]}
    own = scenario
    server = open_server(own.model_copy(update=least))
    if scenario.preset is None and not _has_one_shape(scenario):
        # The engine's own limits, but the precisions that a plan would have without a search.
        precisions = {key: getattr(server.deployment, key) for key in ("weights", "kv_dtype")}
        own = own.model_copy(update={"preset": "stock", **precisions})
        server = open_server(own.model_copy(update=least))
    return own, server


def _has_one_shape(scenario: Scenario) -> bool:
    """Whether the step times are of one replica's layout, and say nothing of another."""
    if not (scenario.fitted or scenario.timings):
        return False
    server = open_server(
        scenario.model_copy(update=dict.fromkeys(("tp", "dp", "ep")) if scenario.fitted else {})
    )
    model = server.step_model
    if scenario.fitted:
        return not (model.calibrated_on and model.basis == "shipped")
    return model.basis in ("layers", "endpoint")


def _limits(case: Case) -> Iterator[dict[str, Any]]:
    scenario, deployment = case.scenario, case.server.deployment
    # An endpoint's timings hold its own limits, and say nothing of larger ones.
    is_fixed = case.server.step_model.basis == "endpoint"
    chunks = (scenario.chunk,) if scenario.chunk or is_fixed else CHUNKS
    batches = (scenario.max_batch,) if scenario.max_batch or is_fixed else MAX_BATCHES
    room = deployment.hardware.dram_gib * 2**30 * deployment.gpus if deployment.hardware.host_gb_per_s else 0
    drams = [scenario.dram] if scenario.dram else ["0", *([_size(room)] if room and _shares(case) else [])]
    for chunk, max_batch, dram in product(chunks, batches, drams):
        if scenario.max_batch or not chunk or not max_batch or max_batch <= max(chunk, MAX_BATCHES[0]):
            yield {"chunk": chunk, "max_batch": max_batch} | _as_installed(case, deployment, dram)


def _as_installed(case: Case, deployment: Deployment, dram: str) -> dict[str, Any]:
    """The engine has only its own DRAM tier, and turns away what is beyond the model's context."""
    scenario, longest = case.scenario, int((case.trace.input_tokens + case.trace.output_tokens).max())
    changes: dict[str, Any] = {"dram": dram, "nvme": "0"} | ({"offload": "private"} if dram != "0" else {})
    if not deployment.max_model_len and longest > (deployment.model.max_context or longest):
        changes["max_model_len"] = deployment.model.max_context
    if scenario.router and scenario.router.lower() not in (PLAIN_ROUTER, CACHE_ROUTER):
        changes["router"] = None
    return changes


def _varied(case: Case, changes: Iterable[dict[str, Any]]) -> list[Case]:
    """Those that fit in memory, and that the engine can start."""
    found = []
    for change in changes:
        scenario = case.scenario.model_copy(update=change)
        with suppress(CannotRun):
            server = open_server(scenario)
            router = (scenario.router or CACHE_ROUTER).lower()
            if is_installable(server.deployment, server.deployment.backend.policy, router):
                found.append(replace(case, scenario=scenario, server=server))
    return found


def _shares(case: Case) -> bool:
    return case.server.deployment.prefix_caching and len(case.trace.prefixes.end) > 0


def _size(size_bytes: float) -> str:
    return f"{size_bytes / 2**30:.17g}GiB"


def distinct(candidates: list[Candidate]) -> list[Candidate]:
    """In an order that owes nothing to that of the user's lists."""
    by_key = {
        (each.deployment, (each.case.scenario.router or CACHE_ROUTER).lower()): each for each in candidates
    }
    return [by_key[key] for key in sorted(by_key, key=lambda key: (*_sort_key(key[0]), key[1]))]


def _sort_key(each: Deployment) -> tuple[Any, ...]:
    kind = each.hardware.name, BACKENDS.index(each.backend_name), each.weights, each.kv_dtype
    layout = each.gpus, each.ep, each.dp, each.slots, each.draft_tokens, each.accept
    return *kind, *layout, each.chunk, each.max_batch, each.dram_bytes
