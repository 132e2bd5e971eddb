"""Reads a trace's block ids, and settles how many tokens each stands for."""

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.tabular import Table
from perfmodel.workload.block_ids import fits_block, possible_blocks, tree_from_ids
from perfmodel.workload.formats import TraceFormat
from perfmodel.workload.trace import MAX_TOKENS, Ints, PrefixTree


def read_prefixes(table: Table, form: TraceFormat, input_tokens: Ints, hash_block: int | None) -> PrefixTree:
    """The prefix tree of the table's rows, in the file's order."""
    if form.hash_ids not in table:
        if hash_block is not None:
            warn(f"--hash-block has no effect: {table.source} has no hash_ids column.")
        return PrefixTree.empty(len(table))
    id_counts, ids = table.id_lists(form.hash_ids)
    if not input_tokens.all():
        # A failed request may have ids but no length. It is left out later.
        ids, id_counts = ids[np.repeat(input_tokens > 0, id_counts)], np.where(input_tokens > 0, id_counts, 0)

    given = hash_block or _stated_block(table)
    possible = possible_blocks(input_tokens, id_counts)
    block = given or form.hash_block or _likeliest(possible) or _commonest(input_tokens, id_counts)
    fits = fits_block(input_tokens, id_counts, block)
    if not fits.all():
        if given or len(possible) != 1:
            raise _mismatch(table, int(fits.argmin()), input_tokens, id_counts, block, possible)
        block = possible[0]
        warn(
            f"{table.source}: its hash_ids fit blocks of {block} tokens, not the {form.name} format's "
            f"{form.hash_block}, so they are read so. Give --hash-block {block} to confirm."
        )
    tree = tree_from_ids(input_tokens, id_counts, ids, block)
    if not (given or form.hash_block) and len(possible) > 1 and len(tree.end):
        warn(
            f"{table.source}: its hash_ids fit any block length from {possible[0]:,} to {possible[-1]:,} "
            f"tokens. Taking {block:,}; give --hash-block to choose."
        )
    return tree


def _stated_block(table: Table) -> int | None:
    if "hash_block" not in table:
        return None
    blocks = table.counts("hash_block", MAX_TOKENS)
    table.require("hash_block", (blocks == blocks[0]) & (blocks > 0), "above 0, and the same in every row")
    return int(blocks[0])


def _likeliest(possible: range) -> int | None:
    """The least power of two among the possible lengths; failing that, the least of them."""
    if not possible:
        return None
    power = 1 << (possible[0] - 1).bit_length()
    return power if power in possible else possible[0]


def _commonest(tokens: Ints, id_counts: Ints) -> int:
    """The power of two that fits most rows, so that the row blamed is the odd one out."""
    return max(
        (1 << power for power in range(17)), key=lambda block: fits_block(tokens, id_counts, block).sum()
    )


def _mismatch(
    table: Table, row: int, tokens: Ints, id_counts: Ints, block: int, possible: range
) -> InputError:
    remedy = (
        f"Correct that row, or give --hash-block ({_likeliest(possible)} fits every row)."
        if possible
        else "No --hash-block fits every row, so correct or remove that one."
    )
    return table.error(
        row,
        f"{tokens[row]:,} input tokens do not match its {id_counts[row]:,} hash_ids: in blocks of {block} "
        f"tokens they need {-(-tokens[row] // block):,}. {remedy}",
    )
