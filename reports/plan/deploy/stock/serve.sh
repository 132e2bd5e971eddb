#!/usr/bin/env bash
# Written by `perfmodel plan`, which replaces it.
# Starts one replica. The plan has 9, each on 1 x 'gb200'.
# CHECKPOINT is the folder or Hugging Face id of 'llama-3.1-70b' in nvfp4.
# Any further arguments, such as --port 8001, go to the engine.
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
  "$@"
