#!/usr/bin/env bash
# Written by `perfmodel plan`, which replaces it.
# Starts one replica. The plan has 8, each on 1 x 'gb200'.
# CHECKPOINT is the folder or Hugging Face id of 'llama-3.1-70b' in nvfp4.
# Any further arguments, such as --port 8001, go to the engine.
#
# It schedules by edf, with perfmodel's plug-in. Install that beside vLLM, or use the Dockerfile:
#   pip install --no-deps SOURCE  # your copy of perfmodel's source
# The plug-in has run only under simulated step times, and never on a GPU.
# Your TTFT limits differ, and the server knows only the commonest. The plan holds only if each request sends
# its own, as in "vllm_xargs": {"ttft_limit_s": 2.5}. scenario.toml lists them.
set -euo pipefail
checkpoint=${1:?usage: serve.sh CHECKPOINT [ARGUMENT ...]}
shift
exec vllm serve "$checkpoint" \
  --tensor-parallel-size 1 \
  --max-num-batched-tokens 256 \
  --max-num-seqs 128 \
  --block-size 64 \
  --gpu-memory-utilization 0.92 \
  --kv-cache-dtype fp8 \
  --max-model-len 87040 \
  --scheduler-cls perfmodel.serving.vllm.CascadeScheduler \
  --additional-config '{"perfmodel":{"policy":"edf","slo":"0.916655s,0.0345312s"}}' \
  "$@"
