"""Workloads: the columnar trace, its prefix tree, the synthetic traces and the trace files."""

from perfmodel.workload.describe import describe_trace, spread
from perfmodel.workload.prefixes import compact_prefixes, ideal_hit_tokens
from perfmodel.workload.priorities import with_priorities
from perfmodel.workload.storage import export_trace, load_trace
from perfmodel.workload.synthetic import poisson_trace, synthetic_trace, trace_names
from perfmodel.workload.trace import PrefixTree, Trace

__all__ = [
    "PrefixTree",
    "Trace",
    "compact_prefixes",
    "describe_trace",
    "export_trace",
    "ideal_hit_tokens",
    "load_trace",
    "poisson_trace",
    "spread",
    "synthetic_trace",
    "trace_names",
    "with_priorities",
]
