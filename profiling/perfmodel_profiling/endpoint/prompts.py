"""Prompts as token ids, which share a prefix only where they are meant to."""

import hashlib
import os
from array import array
from collections.abc import Sequence

ASSUMED_VOCAB = 10_000
"""Below that of any published model."""
_SPECIAL_IDS = 300


class Prompts:
    """Salted by the system's entropy, so that no run finds an earlier run's prompts in the cache."""

    def __init__(self, vocab: int) -> None:
        # Special tokens lie at either end of a vocabulary.
        margin = min(_SPECIAL_IDS, vocab // 4)
        self._lowest, self._choices = margin, vocab - 2 * margin
        self._salt = os.urandom(16)

    def fresh(self, tokens: int) -> list[int]:
        return self._drawn(os.urandom(16), tokens)

    def of_blocks(self, hash_ids: Sequence[int], block: int, tokens: int) -> list[int]:
        """A block is the same only where its id, its length and all the blocks before it are."""
        prompt: list[int] = []
        chain = self._salt
        for hash_id in hash_ids:
            size = min(block, tokens - len(prompt))
            chain = hashlib.sha256(chain + f"{hash_id} {size}".encode()).digest()
            prompt += self._drawn(chain, size)
        return prompt + self.fresh(tokens - len(prompt))

    def _drawn(self, seed: bytes, tokens: int) -> list[int]:
        words = array("I", hashlib.shake_128(seed).digest(4 * tokens))
        return [self._lowest + word % self._choices for word in words]
