"""What it takes to run a plan on a real engine: its flags, the software beside it, and the files."""

TESTED_VERSION = "0.35"
"""The vLLM that the scheduler plug-in was tested with. Plans offer it on no other."""


def is_tested_version(version: str) -> bool:
    return f"{version}.".startswith(f"{TESTED_VERSION}.")
