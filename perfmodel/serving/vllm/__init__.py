"""A scheduler for vLLM's `--scheduler-cls`. It needs only NumPy and vLLM; see docs/vllm-scheduler.md."""

from perfmodel.serving.vllm.scheduler import CascadeScheduler

__all__ = ["CascadeScheduler"]
