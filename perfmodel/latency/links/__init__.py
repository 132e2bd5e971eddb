"""The overhead and bandwidth of the links that move KV, from timed transfers."""
