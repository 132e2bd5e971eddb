"""Working from Python: DataFrames in and out, sweeps, and results that show themselves."""
