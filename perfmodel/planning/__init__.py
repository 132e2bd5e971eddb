"""From a trace to a GPU count: searches over simulated points, run in parallel and cached."""
