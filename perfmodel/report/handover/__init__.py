"""The report that `plan`, `compare` and `bound` write with --out, to hand to someone else."""
