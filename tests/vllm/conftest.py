"""These tests need vLLM, so `make test-vllm` runs them in an environment of their own."""

import os

os.environ.update(
    VLLM_TARGET_DEVICE="cpu", VLLM_NO_USAGE_STATS="1", VLLM_LOGGING_LEVEL="ERROR", HF_HUB_OFFLINE="1"
)
