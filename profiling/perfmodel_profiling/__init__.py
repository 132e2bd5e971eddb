"""Harnesses that time a user's own machine. They need none of perfmodel's analysis stack.

Each harness is a subpackage with `add_arguments(parser)`, and `run(out, **options)` that returns a summary.
"""

HARNESSES = {
    "kernels": "Time a model's kernels on this machine's GPUs.",
    "transfer": "Time this machine's host, GPU-to-GPU and storage links.",
    "endpoint": "Time a running OpenAI-compatible server, or replay a trace against it.",
}


class ProfileError(ValueError):
    """Bad input, or a machine that cannot do what was asked. The message names the cause and the remedy."""
