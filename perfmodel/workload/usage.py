"""Token counts as each provider spells them, brought to one meaning: the whole prompt and all the output."""

import re
from dataclasses import dataclass, field, replace

import numpy as np

from perfmodel.errors import warn
from perfmodel.tabular import Table
from perfmodel.tabular.table import column_key
from perfmodel.workload.trace import MAX_TOKENS, Floats


@dataclass(frozen=True)
class Spelling:
    """Keys of one usage object. Letter case and punctuation do not count, so inputTokens is input_tokens."""

    input: str
    output: str
    cached: tuple[str, ...] = ()
    """Tokens read from the cache, which `input` includes."""
    cached_apart: tuple[str, ...] = ()
    """Tokens read from the cache, which it does not."""
    input_apart: tuple[str, ...] = ()
    """Other tokens of the prompt that it does not include, such as those written to the cache."""
    output_apart: tuple[str, ...] = ()
    total: tuple[str, ...] = ()
    """Where this is `input` plus `output`, the writer has left nothing apart after all."""
    is_itemised: bool = field(default=False, kw_only=True)
    """As in Langfuse, each further key with input or output in its name counts tokens apart from the rest."""

    def within(self, prefix: str) -> "Spelling":
        lists = (self.cached, self.cached_apart, self.input_apart, self.output_apart, self.total)
        inner = (tuple(prefix + key for key in keys) for keys in lists)
        return replace(
            Spelling(prefix + self.input, prefix + self.output, *inner), is_itemised=self.is_itemised
        )


_OPENAI_CACHED = ("prompt_tokens_details.cached_tokens", "cache_read_input_tokens", "prompt_cache_hit_tokens")
_LITELLM_HOMES = ("metadata.additional_usage_values.", "metadata.usage_object.", "response.usage.")
_OTEL_CACHED = (
    *("cache_read.input_tokens", "cache_read_tokens", "details.cache_read_tokens"),
    *("input_tokens.cached", "cached_tokens"),
)
_LANGFUSE = Spelling(
    "input",
    "output",
    cached_apart=("input_cached_tokens", "cache_read_input_tokens", "input_cache_read"),
    input_apart=("cache_creation_input_tokens", "input_cache_creation"),
    output_apart=("output_reasoning_tokens", "output_reasoning"),
    total=("total",),
)
SPELLINGS = (
    Spelling("input", "output", total=("total",), is_itemised=True).within("usageDetails."),
    _LANGFUSE.within("usage."),
    # OpenTelemetry's names, and those that they replaced.
    *(
        Spelling(inputs, outputs, _OTEL_CACHED).within("gen_ai.usage.")
        for inputs in ("input_tokens", "prompt_tokens")
        for outputs in ("output_tokens", "completion_tokens")
    ),
    # OpenInference's, which Phoenix stores.
    Spelling("prompt", "completion", ("prompt_details.cache_read",)).within("llm.token_count."),
    # OpenAI's chat completions, and LiteLLM for any provider.
    Spelling(
        "prompt_tokens",
        "completion_tokens",
        (*(home + key for home in ("", *_LITELLM_HOMES) for key in _OPENAI_CACHED), "cached_tokens"),
    ),
    # Bedrock's invocation logs.
    Spelling(
        "input.inputTokenCount",
        "output.outputTokenCount",
        cached_apart=("input.cacheReadInputTokenCount",),
        input_apart=("input.cacheWriteInputTokenCount",),
    ),
    # OpenAI's responses include what was cached. Anthropic's messages and Bedrock's Converse do not.
    Spelling(
        "input_tokens",
        "output_tokens",
        cached=("input_tokens_details.cached_tokens", "input_token_details.cache_read", "cached_tokens"),
        cached_apart=("cache_read_input_tokens", "cacheReadInputTokenCount"),
        input_apart=("cache_creation_input_tokens", "cacheWriteInputTokens", "cacheWriteInputTokenCount"),
    ),
    # Gemini.
    Spelling(
        "promptTokenCount",
        "candidatesTokenCount",
        cached=("cachedContentTokenCount",),
        input_apart=("toolUsePromptTokenCount",),
        output_apart=("thoughtsTokenCount",),
        total=("totalTokenCount",),
    ),
)
"""A row is read by the first of these that it has."""
_HOME = re.compile(r"|.*(usage|usagemetadata|usagedetails|attributes)")
"""What may stand before a spelling. Anything else, as in max_input_tokens, makes it another quantity."""


@dataclass(frozen=True)
class Usage:
    """For each row; NaN where it does not say."""

    input_tokens: Floats
    output_tokens: Floats
    cached_tokens: Floats


def spellings_in(table: Table) -> list[Spelling]:
    """The usage objects that the table has, with `input` and `output` as it names those columns."""
    names, found = {column_key(name): name for name in table.names}, []
    for spelling in SPELLINGS:
        ending = column_key(spelling.input)
        prefixes = (key.removesuffix(ending) for key in names if key.endswith(ending))
        for prefix in sorted(filter(_HOME.fullmatch, prefixes), key=len):
            there = spelling.within(prefix)
            if output := names.get(column_key(there.output)):
                there = _with_items(there, names) if there.is_itemised else there
                found.append(replace(there, input=names[prefix + ending], output=output))
    # A span's output may quote the response to a call that has a row of its own.
    return [each for each in found if not re.match(r"(?i)(input|output)\..*usage", each.input)] or found


def _with_items(spelling: Spelling, names: dict[str, str]) -> Spelling:
    home = column_key(spelling.input).removesuffix("input")
    items = {name: key.removeprefix(home) for key, name in names.items() if key.startswith(home)}
    inputs, outputs = (
        tuple(name for name, item in items.items() if side in item and item not in (side, f"{side}tokens"))
        for side in ("input", "output")
    )
    cached = tuple(name for name in inputs if re.search(r"cacheread|(?<!un)cached", items[name]))
    others = tuple(name for name in inputs if name not in cached)
    return replace(spelling, cached_apart=cached, input_apart=others, output_apart=outputs)


def read_usage(table: Table, spellings: list[Spelling]) -> Usage:
    counts = np.full((3, len(table)), np.nan)
    for spelling in spellings:
        # A row without output may have it under another spelling.
        has_output = ~np.isnan(_count(table, spelling.output))
        is_better = np.isnan(counts[0]) | ((counts[1] == 0) & has_output)
        if (rows := np.flatnonzero(is_better & ~np.isnan(_count(table, spelling.input)))).size:
            counts[:, rows] = _read(table.take(rows), spelling)
    for spelling in spellings:
        is_whole = ~np.isnan(counts[0]) | ~(_count(table, spelling.output) > 0)
        table.require(spelling.input, is_whole, "a whole number, as the row has output tokens")
    return Usage(*counts)


def _read(table: Table, spelling: Spelling) -> tuple[Floats, Floats, Floats]:
    inputs, outputs = _count(table, spelling.input), np.nan_to_num(_count(table, spelling.output))
    cached, cached_apart = _count(table, *spelling.cached), _count(table, *spelling.cached_apart)
    more_input = np.nan_to_num(cached_apart) + _apart(table, spelling, spelling.input_apart)
    more_output = _apart(table, spelling, spelling.output_apart)
    is_apart = (_count(table, *spelling.total) != inputs + outputs) | (more_input > inputs)
    inputs, cached = inputs + is_apart * more_input, np.fmax(cached, cached_apart)
    if (over := cached > inputs).any():
        warn(
            f"{table.source}: {over.sum():,} rows have more cached tokens than {spelling.input}, so theirs "
            f"are added to it. The first is {table.place(int(over.argmax()))}. If the other rows also count "
            "them apart, their prompts are read too short: add the two in a new column, and name "
            "input, output and cached with --column."
        )
    return np.where(over, inputs + cached, inputs), outputs + is_apart * more_output, cached


def _apart(table: Table, spelling: Spelling, names: tuple[str, ...]) -> Floats:
    counts = [(name,) for name in names] if spelling.is_itemised else [names]
    return sum((np.nan_to_num(_count(table, *each)) for each in counts), np.zeros(len(table)))


def _count(table: Table, *names: str) -> Floats:
    """The largest of these spellings of one count, since a gateway fills those that it lacks with 0."""
    most = np.full(len(table), np.nan)
    for name in filter(table.__contains__, names):
        values = table.numbers(name, whole=True)
        valid = (values >= 0) & (values <= MAX_TOKENS) & (values == np.floor(values))
        table.require(name, valid | np.isnan(values), f"a whole number from 0 to {MAX_TOKENS:,}")
        most = np.fmax(most, values)
    return most
