"""A row for each policy and request."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from pyarrow import csv

from perfmodel.files import atomic_path
from perfmodel.sim.split import first_tokens
from perfmodel.study.causes import CAUSES
from perfmodel.study.metrics import SPLIT_TIMES, Run
from perfmodel.study.pools import fitting
from perfmodel.tabular.csv_text import guard_csv_text


def request_table(policy: str, run: Run, for_csv: bool = False) -> pa.Table:
    trace, outcome = run.case.trace, run.outcome
    rejected, zeros = ~outcome.completed, np.zeros(len(trace), np.int32)
    causes, cause_index = _worded_causes(run)

    def words(choices: list[str], index: ArrayLike) -> pa.Array:
        shown = [guard_csv_text(word) for word in choices] if for_csv else choices
        return pa.array(shown).take(np.asarray(index, dtype=np.int32))

    def seconds(values: ArrayLike) -> pa.Array:
        return pa.array(values, from_pandas=True)

    return pa.table(
        {
            "policy": words([policy], zeros),
            "request": trace.rows,
            "class": words(list(trace.class_names), trace.class_index),
            "tier": trace.tier,
            "replica": pa.array(outcome.replica, mask=rejected),
            "status": words(["completed", "rejected"], rejected),
            "arrival_s": outcome.arrival_s,
            "input_tokens": trace.input_tokens,
            "output_tokens": trace.output_tokens,
            "ttft_s": seconds(outcome.ttft_s),
            "tpot_s": seconds(run.tpot_s),
            "e2e_s": seconds(outcome.e2e_s),
            "met_slo": run.met_slo,
            "queue_s": seconds(outcome.queue_s),
            "restore_s": seconds(outcome.restore_s),
            "prefill_s": seconds(run.prefill_s),
            **{f"{tier}_hit_tokens": hits for tier, hits in run.tier_hit_tokens.items()},
            "preemptions": outcome.preemptions,
            "migrations": outcome.migrations,
            "cause": words(causes, cause_index),
            "remote_hit_tokens": outcome.remote_hit_tokens,
            "aborted_migrations": outcome.aborted_migrations,
            "host_s": seconds(outcome.host_s),
            **(
                {"decode_replica": pa.array(outcome.decode_replica, mask=outcome.decode_replica < 0)}
                if run.case.is_split
                else {}
            ),
            **{name: seconds(getattr(outcome, name)) for name in SPLIT_TIMES if run.case.is_split},
        }
    )


def _worded_causes(run: Run) -> tuple[list[str], ArrayLike]:
    """The causes, and each request's index in them. A rejection says why, and which pool it was."""
    cluster, rejected = run.case.cluster, CAUSES.index("rejected")
    reasons = [
        pool.replica.rejection + f" in the {pool.role} pool" * cluster.is_split for pool in cluster.pools
    ]
    by_prefill = ~fitting(first_tokens(run.case.trace), cluster.prefill.replica)
    reason = len(CAUSES) + np.where(by_prefill, 0, len(reasons) - 1)
    return [*CAUSES, *reasons], np.where(run.causes == rejected, reason, run.causes)


def write_requests(runs: Mapping[str, Run], path: str | Path) -> None:
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        for position, (policy, run) in enumerate(runs.items()):
            options = csv.WriteOptions(include_header=position == 0)
            csv.write_csv(request_table(policy, run, for_csv=True), file, options)
