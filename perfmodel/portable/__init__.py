"""What both the simulator and the scheduler for vLLM run. It needs no library but NumPy."""

UNVERSIONED_GRAPH_TOKENS = 512
"""The largest CUDA graph where no version is stated, as in the bundles of perfmodel's first release."""
