#!/bin/bash
# Times the kernels and links of one GB200 tray. Submit it from a copy of the profiling/ folder, in an
# environment that has PyTorch and, if the server uses them, vLLM and FlashInfer:
#
#     sbatch --partition=PARTITION slurm/gb200-tray.sbatch
#
# If the job is cut short, submit it again with the same OUT: it resumes. Then copy OUT back, and run
# `perfmodel fit --timings OUT`.
#
#SBATCH --job-name=perfmodel-profile
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gpus-per-node=4
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=02:00:00

set -euo pipefail

MODEL="${MODEL:-llama-3.1-70b}"
OUT="${OUT:-timings/gb200}"
# A folder on the drive that would hold offloaded KV, and not on a network file system.
DRIVE="${DRIVE:-${TMPDIR:-/tmp}}"

# One task: the harness starts its own process for each GPU. Further arguments, such as --quick, go to both.
python3 -m perfmodel_profiling kernels --model "$MODEL" --tp 4 --out "$OUT" "$@"
python3 -m perfmodel_profiling transfer --scratch "$DRIVE" --out "$OUT" "$@"
