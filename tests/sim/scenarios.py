"""Seeded random scenarios, small and short of memory, and the two ways to run one."""

import math
from dataclasses import dataclass, field, replace
from functools import cache
from unittest.mock import patch

import numpy as np

from perfmodel.portable.estimate import FEATURES
from perfmodel.portable.forests import NO_ESTIMATORS, forest_of
from perfmodel.portable.step_table import StepTable
from perfmodel.sim import Autoscaler, DecodePool, Failure, Scaling, load_policy, simulate
from perfmodel.spec import Deployment
from perfmodel.spec.transfer import KvLink, kv_link
from perfmodel.workload import Trace
from tests.bound.cases import deployment, make_trace, ragged_table, with_windows
from tests.sim import (
    reference,
    reference_engines,
    reference_llumnix,
    reference_policies,
    reference_priced,
    reference_scaling,
    reference_split,
)

COMPOSED = "cascade+route=llumnix+migrate=llumnix"
PRICED_MIGRATING = "priced+migrate=llumnix"
GAMMA = 1.25
LONG_TOKENS, BUSY_DECODES = 12, 2
PLAIN_SEEDS = {35}
"""These meet a rare event only with no delays, mixed steps or windows."""


@dataclass(frozen=True, eq=False)
class Scenario:
    trace: Trace
    deployment: Deployment
    table: StepTable
    ttft_limit_s: np.ndarray
    replicas: int = 1
    router: str | None = None
    """In place of the policy's own."""
    clients: int | None = None
    tier2_share: float = 0.05
    log_latency: float = 0.0
    """The log of the seconds that the estimators give a short prompt on a quiet replica."""
    tuning: dict = field(default_factory=dict)
    class_tpot_limits_s: tuple = (math.inf,)
    class_values: tuple = (1.0,)
    """Like the limits, they repeat if there are more classes."""
    decode: DecodePool | None = None
    link: KvLink | None = None
    """In place of the hardware's, whose times are not exact in binary."""
    scaling: Scaling | None = None

    @property
    def terms(self):
        """Each request's TTFT limit, TPOT limit and value."""
        by_class = self.class_tpot_limits_s, self.class_values
        return self.ttft_limit_s, *(np.take(each, self.trace.class_index, mode="wrap") for each in by_class)

    def regime_s(self, tokens, decodes):
        return math.exp(self.log_latency + (tokens >= LONG_TOKENS) + 1.5 * (decodes >= BUSY_DECODES))

    @property
    def estimators(self):
        """`regime_s`, as two trees of one fork each."""
        forest = forest_of(
            feature=np.array([[list(FEATURES).index(name)] for name in ("tokens", "decodes")], np.uint8),
            threshold=np.array([[LONG_TOKENS], [BUSY_DECODES]], np.float32),
            leaf=np.array([[0, 1], [0, 1.5]], np.float32),
            base=self.log_latency,
            largest=math.inf,
        )
        return NO_ESTIMATORS._replace(actual=forest, max=forest, gamma=GAMMA)

    def run(self, policy, **options):
        with patch("perfmodel.sim.split.kv_link", lambda cluster: self.link or kv_link(cluster)):
            return self._run(policy, **options)

    def _run(self, policy, **options):
        if isinstance(policy, str):
            policy = load_policy(policy, self.router)
        return simulate(
            self.trace,
            self.deployment,
            self.table,
            policy.with_settings(tier2_share=self.tier2_share, **self.tuning),
            self.replicas,
            **dict(zip(("ttft_limit_s", "tpot_limit_s", "values"), self.terms, strict=True)),
            estimators=self.estimators,
            clients=self.clients,
            decode=self.decode,
            scaling=self.scaling,
            **options,
        )

    def run_reference(self, name, **settings):
        policy = {
            "fcfs": reference_policies.Fcfs(),
            "edf": reference_policies.Edf(),
            "sjf": reference_policies.Sjf(),
            "cascade": reference_policies.Cascade(self.regime_s, GAMMA, self.tier2_share),
            "cascade-scheduling": reference_policies.CascadeScheduling(
                self.regime_s, GAMMA, self.tier2_share
            ),
            "cascade-memory": reference_policies.CascadeMemory(self.regime_s, GAMMA, self.tier2_share),
            "cascade-vllm": reference_policies.CascadeVllm(self.regime_s, GAMMA, self.tier2_share),
            "cascade-literal": reference_policies.CascadeLiteral(self.regime_s, GAMMA),
            "priced": reference_priced.Priced(),
            PRICED_MIGRATING: reference_priced.PricedWithMigration(),
            "llumnix": reference_llumnix.Llumnix(),
            "infaas": reference_llumnix.Infaas(),
            "vllm-v0": reference_llumnix.VllmV0(),
            "orca": reference_llumnix.Orca(),
            "sglang": reference_engines.Sglang(),
            "trtllm": reference_engines.Trtllm(),
            "sarathi": reference_policies.Fcfs(),
            COMPOSED: reference_llumnix.CascadeOnLlumnix(self.regime_s, GAMMA, self.tier2_share),
        }[name]
        vars(policy).update(self.tuning, **settings)
        in_turn = reference_split.replicas_in_turn if self.decode else reference_policies.round_robin
        route = {None: policy.route, "round-robin": in_turn}[self.router]
        given = (
            self.trace,
            self.deployment,
            self.table,
            self.terms,
            reference_scaling.room(self.replicas, self.scaling),
            policy,
            route,
            self.clients,
        )
        plans = [(self.replicas, self.scaling)]
        if self.decode:
            plans.append((self.decode.replicas, self.decode.scaling))
            decode = replace(self.decode, replicas=reference_scaling.room(*plans[1]))
            cluster = reference_split.Split(*given, decode, self.link, self.tuning)
        else:
            cluster = reference.Cluster(*given)
        scales = any(scaling for _, scaling in plans)
        return cluster.run(reference_scaling.Scaler(cluster, plans) if scales else None)


def plain(trace, table, ttft_limit_s=math.inf, **limits):
    return Scenario(trace, deployment(**limits), table, np.ones(len(trace)) * ttft_limit_s)


def random_prompts(rng, count):
    """Each repeats, cuts short or continues an earlier one, or is new. One character is one token."""
    prompts = []
    while len(prompts) < count:
        stem = prompts[rng.integers(len(prompts))] if prompts and rng.random() < 0.7 else ""
        stem = stem[: rng.integers(1, 40)]
        tail = rng.integers(1, 24) if not stem or rng.random() < 0.7 else 0
        prompts.append(stem + "".join(rng.choice(list("abcd"), tail)))
    return prompts


def random_tuning(rng, step_s):
    """The periods are in proportion to a step, and exact in binary."""
    unit_s = 2.0 ** round(math.log2(step_s))
    tuning = {
        "headroom": float(rng.choice([0.05, 0.2, 0.4])),
        "headroom_decay": float(rng.choice([1 / 3, 0.5])),
        "adaptive_headroom": bool(rng.random() < 0.4),
        "migration_interval_s": unit_s * float(rng.choice([0.5, 1, 3])),
        "migration_threshold": float(rng.choice([0, 0.3, 0.6])),
        "migration_pause_s": unit_s * float(rng.choice([0, 0.5, 4])),
    }
    return tuning | ({"promote_after_s": 4 * unit_s} if rng.random() < 0.3 else {})


def with_host(rng, table, step_s):
    """Delays of up to many steps, and dearer decodes beside a chunk, on knots of their own."""
    unit_s = 2.0 ** round(math.log2(step_s))
    mixed = ragged_table(rng, [0, 1, 2, 4, 8, 16], [0, 4, 8, 24, 56, 184]).decode
    return replace(
        table,
        mixed=mixed if rng.random() < 0.5 else table.mixed,
        request_delay_s=unit_s * float(rng.choice([0, 0, 0.5, 3])),
        input_token_delay_s=unit_s * float(rng.choice([0, 1 / 32, 1 / 4])),
    )


def with_classes(trace, class_index):
    names = tuple(f"class{index}" for index in range(max(class_index) + 1))
    return replace(trace, class_index=np.asarray(class_index, np.int64), class_names=names)


def with_pricing(case, rng, step_s):
    """What only `priced` reads."""
    tuning = {"counts_tokens": bool(rng.integers(2)), "protected_share": float(rng.choice([0, 0, 0.5, 0.75]))}
    return replace(
        case,
        trace=with_classes(case.trace, rng.integers(rng.integers(1, 4), size=len(case.trace))),
        tuning=case.tuning | tuning,
        class_tpot_limits_s=tuple(np.ceil(step_s * rng.choice([1, 2, 8, math.inf], 3))),
        class_values=tuple(rng.choice([0.25, 1, 1, 4], 3)),
    )


@cache
def scenario(seed, count=30):
    """Times are exact in binary, so that events really tie and results can be compared bit for bit."""
    rng = np.random.default_rng(seed)
    table = ragged_table(rng, [0, 1, 2, 4, 8, 16, 32], [0, 8, 16, 32, 64, 128])
    step_s, replicas = table.step_s(2, 40, [(4, 8)]), int(rng.integers(1, 4))
    gaps_s = rng.exponential(step_s * rng.choice([2, 4, 10]) / replicas, count) * (rng.random(count) < 0.8)
    arrival_s = np.cumsum(gaps_s.round())
    prompts = random_prompts(rng, count)
    outputs = np.where(rng.random(count) < 0.25, rng.integers(1, 3, count), rng.integers(3, 25, count))
    limits = deployment(
        chunk=int(rng.choice([4, 8, 13, 32])),
        max_batch=int(rng.choice([1, 3, 6, 16], p=[0.1, 0.2, 0.4, 0.3])),
        block_size=int(rng.choice([1, 2, 4, 7])),
        kv_tokens=int(rng.choice([48, 64, 96, 400], p=[0.3, 0.3, 0.3, 0.1])),
        max_model_len=50 if rng.random() < 0.2 else None,
        prefix_caching=seed % 4 != 3,
    )
    trace = make_trace(arrival_s - arrival_s[0], [len(prompt) for prompt in prompts], outputs, prompts)
    priority_rng, host_rng = np.random.default_rng([seed, 2]), np.random.default_rng([seed, 4])
    if seed not in PLAIN_SEEDS:
        limits = with_windows(limits, int(host_rng.choice([0, 0, 1, -(-6 // limits.block_size)])))
        table = with_host(host_rng, table, step_s)
    case = Scenario(
        replace(trace, tier=priority_rng.integers(priority_rng.choice([1, 2, 3, 3, 3, 3]), size=count)),
        limits,
        table,
        np.ceil(step_s * rng.choice([4, 10, 20, 40, math.inf], count, p=[0.2, 0.25, 0.25, 0.25, 0.05])),
        replicas,
        router="round-robin" if seed % 3 == 2 else None,
        clients=int(rng.integers(1, 12)) if seed % 5 == 4 else None,
        tier2_share=float(rng.choice([0, 0.05, 0.3])),
        log_latency=round(4 * math.log(2 * step_s)) / 4,
        tuning=random_tuning(priority_rng, step_s),
    )
    return with_pricing(case, np.random.default_rng([seed, 5]), step_s)


def scheduled_ahead(case):
    return replace(case, deployment=case.deployment.model_copy(update={"async_scheduling": True}))


def speculating(case, seed):
    """Drafts that leave room for two decodes at least, with whole and broken means."""
    rng = np.random.default_rng([seed, 6])
    drafts = int(rng.integers(1, min(case.deployment.chunk // 2, 4)))
    accept = 1 + drafts * float(rng.choice([0, 0.25, 0.37, 0.5, 0.85, 1]))
    return replace(
        case, deployment=case.deployment.model_copy(update={"draft_tokens": drafts, "accept": accept})
    )


def in_lock_step(case, seed):
    """One or two replicas of several ranks, whose experts' time is ragged too."""
    rng = np.random.default_rng([seed, 7])
    experts = ragged_table(rng, [0, 2, 4, 8, 16, 32, 64], [0, 1]).tokens
    limits = case.deployment.model_copy(update={"dp": int(rng.integers(2, 4))})
    table = replace(case.table, experts=experts)
    return replace(case, deployment=limits, table=table, replicas=min(case.replicas, int(rng.integers(1, 3))))


def wide(case, seed):
    """Speculation, attention DP or both, and async scheduling for every other seed."""
    case = speculating(case, seed) if seed % 3 != 0 else case
    case = in_lock_step(case, seed) if seed % 3 != 1 else case
    return scheduled_ahead(case) if seed % 2 else case


def with_tiers(case, dram_blocks, nvme_blocks, **links):
    """Each link is (seconds of overhead, seconds per block), or None for hardware without it."""
    limits, changes = case.deployment, {}
    for name, link in links.items():
        changes[f"{name}_latency_us"] = link[0] * 1e6 if link else 0.0
        changes[f"{name}_gb_per_s"] = limits.block_bytes / link[1] / 1e9 / limits.tp if link else None
    fields = {
        "hardware": limits.hardware.model_copy(update=changes),
        "dram_bytes": dram_blocks * limits.block_bytes,
        "nvme_bytes": nvme_blocks * limits.block_bytes,
    }
    return replace(case, deployment=limits.model_copy(update=fields))


@cache
def tiered(seed, count=45):
    """Prompts that come back after their blocks have spilled, over links that rival recomputing."""
    case, rng = scenario(seed, count), np.random.default_rng([seed, 1])
    size, step_s = case.deployment.block_size, case.table.step_s(2, 40, [(4, 8)])
    stems = ["".join(rng.choice(list("abcd"), 30)) for _ in range(rng.integers(3, 8))]
    prompts = [rng.choice(stems)[: rng.integers(8, 31)] + "e" * rng.integers(3) for _ in range(count)]
    trace = make_trace(case.trace.arrival_s, list(map(len, prompts)), case.trace.output_tokens, prompts)
    trace = with_classes(trace, case.trace.class_index)
    limits = case.deployment.model_copy(
        update={"prefix_caching": True, "kv_tokens": int(rng.choice([48, 64, 80]))}
    )

    def link(*shares):
        token_s = 2.0 ** round(math.log2(step_s * rng.choice(shares) / limits.chunk))
        return float(rng.choice([0, 0.5, 4])), size * token_s

    dram, nvme = [(12, 0), (80, 0), (0, 60), (12, 30), (40, 200), (60, 200), (40, 60)][seed % 7]
    return with_tiers(
        replace(case, trace=replace(trace, tier=case.trace.tier), deployment=limits),
        dram // size,
        nvme // size,
        host=link(0.05, 0.2, 0.5),
        nvme=link(0.1, 0.4, 2),
        replica=link(0.05, 0.4) if seed % 6 else None,
    )


@cache
def migrating(seed):
    """Several replicas, whose link takes some steps to copy a decode. Odd seeds have DRAM or NVMe too."""
    case, rng = tiered(seed) if seed % 2 else scenario(seed, 45), np.random.default_rng([seed, 3])
    limits, tick_s = case.deployment, case.tuning["migration_interval_s"]
    link = (
        float(rng.choice([0, 0.5, 4])),
        limits.block_size * tick_s * float(rng.choice([1 / 64, 1 / 8, 1 / 2])),
    )
    case = replace(case, replicas=int(rng.integers(2, 5)))
    return with_tiers(case, limits.dram_blocks, limits.nvme_blocks, replica=link if seed % 10 else None)


def split(case, seed, backend):
    """A decode pool with another scenario's limits and times, over ports that may take several steps."""
    rng, other = np.random.default_rng([seed, 8]), scenario(seed + 1000)
    other = wide(other, seed // 2) if seed % 4 else other
    limits = other.deployment.model_copy(update={"backend_name": backend})
    unit_s = 2.0 ** round(math.log2(other.table.step_s(2, 40)))
    send, receive = rng.choice([8, 32, 256], 2) / unit_s
    link = KvLink(
        unit_s * float(rng.choice([0, 0.25, 1])), send, receive, "network", 2, int(rng.choice([0, 6]))
    )
    return replace(
        case,
        deployment=case.deployment.model_copy(update={"backend_name": backend}),
        decode=DecodePool(limits, other.table, int(rng.choice([1, 1, 2, 5]))),
        link=link,
        tuning=case.tuning | {"reserved_decode_tokens": int(rng.choice([0, 1, 6]))},
    )


def random_scaling(rng, replicas, span_s):
    """Changes and failures all through a run, at whole seconds, so that they tie with other events."""

    def times_s(count):
        return sorted({float(time_s) for time_s in rng.integers(span_s, size=count)})

    startup_s = float(round(span_s * rng.choice([0, 0.02, 0.1])))
    failures = [Failure(time_s, int(rng.choice([1, 1, 2, 9]))) for time_s in times_s(rng.integers(9))]
    least, most = 1, int(rng.choice([3, 5, 11]))
    if rng.random() < 0.3:
        failures.append(Failure(*times_s(1), replaced=False))
        least = 2
    scaling = Scaling(startup_s, failures=failures, starting=times_s(rng.integers(3)))
    if rng.random() < 0.5:
        schedule = [(time_s, int(rng.integers(most + 1))) for time_s in times_s(6)]
        return replace(scaling, schedule=[*schedule, (float(span_s), max(least, replicas))])
    sync_s = float(max(span_s // 30, 1))
    autoscaler = Autoscaler(
        float(rng.choice([0.5, 1, 2.5])),
        least,
        most,
        sync_s,
        tolerance=float(rng.choice([0.1, 0.25])),
        stabilization_s=min(sync_s * float(rng.choice([0, 2, 3.5])), 3600),
        scale_up_pods=int(rng.choice([1, 4])),
        scale_up_percent=float(rng.choice([50, 100])),
        recommended=[(-sync_s, most), (0.0, 1)] if rng.random() < 0.5 else None,
    )
    return replace(scaling, autoscaler=autoscaler)


def scaled(case, seed):
    """In a split cluster, either pool or both."""
    rng, span_s = np.random.default_rng([seed, 9]), int(1.5 * case.trace.duration_s) + 1
    scaling = random_scaling(rng, case.replicas, span_s)
    if not case.decode:
        return replace(case, scaling=scaling)
    theirs = random_scaling(rng, case.decode.replicas, span_s) if seed % 5 != 0 else None
    decode = replace(case.decode, scaling=theirs)
    return replace(case, scaling=scaling if seed % 5 != 1 else None, decode=decode)


def private(case):
    return replace(case, deployment=case.deployment.model_copy(update={"offload": "private"}))


COLUMNS = ("completed", "replica", "arrival_s", "queue_s", "lost_s", "restore_s", "ttft_s", "e2e_s")
COLUMNS += ("host_s",)
COLUMNS += ("preemptions", "hit_tokens", "dram_hit_tokens", "nvme_hit_tokens", "remote_hit_tokens")
COLUMNS += ("migrations", "aborted_migrations")


def rows(outcome):
    """A row of `COLUMNS` for each request."""
    return np.column_stack([getattr(outcome, column) for column in COLUMNS])


def reference_rows(cluster):
    def hits(request):
        """Restores count as hits only as far as the request was spared computing."""
        total, size = max(request.input - request.prefilled, 0), cluster.deployment.block_size
        offloaded = min(request.restored["offloaded"] * size, total)
        nvme = min(request.restored["nvme"] * size, offloaded)
        return total, offloaded - nvme, nvme, min(request.restored["remote"] * size, total)

    def row(r):
        if r.generated < r.output:
            return False, r.replica, r.arrival_s, *[math.nan] * 6, *[0] * 7
        moves = r.migrations, r.aborted_migrations
        queue_s, last_s = min(r.waits_s.values()), max(r.waits_s.values())
        times_s = (
            queue_s,
            last_s - queue_s,
            r.restore_s,
            r.first_token_s + r.delay_s - r.arrival_s,
            r.finished_s + r.delay_s - r.arrival_s,
            r.delay_s,
        )
        return True, r.replica % len(cluster.groups), r.arrival_s, *times_s, r.preemptions, *hits(r), *moves

    return np.array([row(request) for request in cluster.requests])
