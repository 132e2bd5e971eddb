"""How many tokens a step yields under speculation, where the user has not measured it."""

_MEASURED = (1.0, 1.84, 2.25, 2.42)
"""With 0 to 3 draft tokens: from the gaps between tokens in InferenceX's runs, whose prompts are random."""


def usual_accept(draft_tokens: int) -> float:
    """Past the measured ones, each token adds as much less than the one before as the last of those did."""
    if draft_tokens < len(_MEASURED):
        return _MEASURED[draft_tokens]
    first, second, last = _MEASURED[-3:]
    decay = (last - second) / (second - first)
    further = range(1, draft_tokens - len(_MEASURED) + 2)
    return round(last + (last - second) * sum(decay**power for power in further), 2)
