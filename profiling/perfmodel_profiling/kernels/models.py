"""A model's shape, without the analysis stack. A test holds it equal to perfmodel's own."""

import json
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from perfmodel_profiling import ProfileError
from perfmodel_profiling.console import tell
from perfmodel_profiling.model_config import shape_fields

SIZES = ("layers", "hidden", "heads", "kv_heads", "head_dim", "intermediate", "vocab")
CATALOG = {
    "llama-2-7b": (32, 4096, 32, 32, 128, 11008, 32000),
    "llama-2-70b": (80, 8192, 64, 8, 128, 28672, 32000),
    "llama-3.1-8b": (32, 4096, 32, 8, 128, 14336, 128256),
    "llama-3.1-70b": (80, 8192, 64, 8, 128, 28672, 128256),
    "llama-3.1-405b": (126, 16384, 128, 8, 128, 53248, 128256),
    "qwen2.5-72b": (80, 8192, 64, 8, 128, 29568, 152064),
    "qwen2.5-72b-mha": (80, 8192, 64, 64, 128, 29568, 152064),
    "qwen3-32b": (64, 5120, 64, 8, 128, 25600, 151936),
    "qwen3-30b-a3b": (48, 2048, 32, 4, 128, 6144, 151936),
    "qwen3-235b-a22b": (94, 4096, 64, 4, 128, 12288, 151936),
    "minimax-m2.5": (62, 3072, 48, 8, 128, 1536, 200064),
    "gpt-oss-120b": (36, 2880, 64, 8, 64, 2880, 201088),
    "deepseek-r1": (61, 7168, 128, 1, 192, 18432, 129280),
    "kimi-k2.5": (61, 7168, 64, 1, 192, 18432, 163840),
    "glm-5": (78, 6144, 64, 1, 256, 12288, 154880),
    "qwen3.5-397b-a17b": (60, 4096, 32, 2, 256, 1024, 248320),
}
_LATENT = {"q_rank": 1536, "kv_rank": 512, "rope_dim": 64, "value_dim": 128}
_DEEPSEEK = {"experts": 256, "shared_intermediate": 2048, "dense_layers": 3, "latent": _LATENT}
_DEEPSEEK |= {"precision": "fp8", "fp8_block": 128}
_OTHER_FIELDS: dict[str, dict[str, Any]] = {
    "qwen3-32b": {"fp8_block": 128},
    "qwen3-30b-a3b": {"experts": 128, "fp8_block": 128},
    "qwen3-235b-a22b": {"experts": 128, "fp8_block": 128},
    "minimax-m2.5": {"experts": 256, "precision": "fp8", "fp8_block": 128},
    "gpt-oss-120b": {"experts": 128, "precision": "mxfp4"},
    "deepseek-r1": _DEEPSEEK | {"nvfp4_parts": ("mlp", "out")},
    "kimi-k2.5": _DEEPSEEK | {"experts": 384, "dense_layers": 1, "precision": "int4", "fp8_block": 0},
    "glm-5": {
        **_DEEPSEEK,
        "latent": _LATENT | {"q_rank": 2048, "value_dim": 256},
        "indexer": {"index_heads": 32, "index_dim": 128, "top_k": 2048},
    },
    "qwen3.5-397b-a17b": {
        "experts": 512,
        "shared_intermediate": 1024,
        "fp8_block": 128,
        "gated_attention": True,
        "linear": {"layers": 45, "heads": 64, "kv_heads": 16, "head_dim": 128, "taps": 4},
    },
}


@dataclass(frozen=True)
class Model:
    fields: dict[str, Any]
    """Those of perfmodel's `ModelShape`. A catalog model has only the ones that decide what is timed."""
    in_catalog: bool

    @property
    def name(self) -> str:
        return str(self.fields["name"])

    def splits_over(self, tp: int) -> bool:
        kv_heads, linear = self.fields["kv_heads"], self.fields.get("linear")
        if linear and linear["kv_heads"] % tp:
            return False
        return bool(self.fields["heads"] % tp == 0 and (kv_heads % tp == 0 or tp % kv_heads == 0))

    def heads(self, tp: int) -> dict[str, int]:
        """On one GPU. KV heads are replicated when there are more GPUs than heads."""
        heads, kv_heads, head_dim = (self.fields[name] for name in ("heads", "kv_heads", "head_dim"))
        return {"heads": heads // tp, "kv_heads": max(1, kv_heads // tp), "head_dim": head_dim}

    def head_kinds(self, tp: int) -> list[dict[str, int]]:
        """The `heads` of its layers, and then those of its full-attention layers where they differ."""
        full = {key: self.fields.get(f"full_{key}") or self.fields[key] for key in ("kv_heads", "head_dim")}
        usual, others = self.heads(tp), Model(self.fields | full, self.in_catalog).heads(tp)
        return [usual] if usual == others else [usual, others]

    def attention_shapes(self, tp: int) -> list[tuple[int, int]]:
        fields, hidden = self.fields, self.fields["hidden"]
        if "latent" in fields:
            return self._latent_shapes(tp)
        shapes, projected = [], 2 if fields.get("gated_attention") else 1
        for heads, kv_heads, head_dim in (kind.values() for kind in self.head_kinds(tp)):
            shapes += [((projected * heads + 2 * kv_heads) * head_dim, hidden), (hidden, heads * head_dim)]
        if linear := fields.get("linear"):
            heads, kv_heads, head_dim = linear["heads"] // tp, linear["kv_heads"] // tp, linear["head_dim"]
            shapes += [
                (2 * (heads + kv_heads) * head_dim, hidden),
                (2 * heads, hidden),
                (hidden, heads * head_dim),
            ]
        return shapes

    def _latent_shapes(self, tp: int) -> list[tuple[int, int]]:
        hidden, heads, head_dim = self.fields["hidden"], self.fields["heads"] // tp, self.fields["head_dim"]
        q_rank, kv_rank, rope_dim, value_dim = (self.fields["latent"][name] for name in _LATENT)
        shapes = [(q_rank + kv_rank + rope_dim, hidden), (heads * head_dim, q_rank or hidden)]
        shapes += [(heads * (head_dim - rope_dim + value_dim), kv_rank), (hidden, heads * value_dim)]
        if indexer := self.fields.get("indexer"):
            heads, head_dim = indexer["index_heads"], indexer["index_dim"]
            shapes += [(heads * head_dim, q_rank or hidden), (head_dim, hidden), (heads, hidden)]
        return shapes

    def layer_shapes(self, tp: int) -> list[tuple[int, int]]:
        """The (n, k) of each matrix on one GPU that a checkpoint may quantise, apart from the experts."""
        fields, hidden, shapes = self.fields, self.fields["hidden"], self.attention_shapes(tp)
        has_dense = not fields.get("experts") or fields.get("dense_layers")
        for width in (fields["intermediate"] if has_dense else 0, fields.get("shared_intermediate", 0)):
            if inner := -(-width // tp):
                shapes += [((2 if fields.get("gated_mlp", True) else 1) * inner, hidden), (hidden, inner)]
        return list(dict.fromkeys(shapes))

    def router_shapes(self) -> list[tuple[int, int]]:
        return [(self.fields["experts"], self.fields["hidden"])] if self.fields.get("experts") else []

    def head_shape(self, tp: int) -> tuple[int, int]:
        return -(-self.fields["vocab"] // tp), self.fields["hidden"]

    def gemm_shapes(self, tp: int) -> list[tuple[int, int]]:
        return [*self.layer_shapes(tp), *self.router_shapes(), self.head_shape(tp)]


def load_model(name: str | Path) -> Model:
    key, path = str(name).lower(), Path(name)
    if key in CATALOG:
        sizes = dict(zip(SIZES, CATALOG[key], strict=True))
        return Model({"name": key, **sizes, **_OTHER_FIELDS.get(key, {})}, True)
    if path.is_dir():
        path /= "config.json"
    elif not path.exists() and path.suffix.lower() != ".json":
        nearest = "".join(f" Did you mean {each}?" for each in get_close_matches(key, CATALOG, 1))
        raise ProfileError(
            f"--model {name} is unknown.{nearest} Give a config.json, or one of {', '.join(CATALOG)}."
        )
    name = path.absolute().parent.name if path.stem == "config" else path.stem
    fields = shape_fields(_read_config(path), path, partial(tell, "Warning"))
    _check_sizes(fields, path)
    return Model({"name": name, **fields}, False)


def _read_config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
    except OSError as error:
        raise ProfileError(f"Cannot read {path}: {error.strerror or error}.") from error
    except ValueError as error:
        raise ProfileError(f"{path} is not JSON ({error}). Give the model's config.json.") from error
    if not isinstance(config, dict):
        raise ProfileError(f"{path} holds no JSON object. Give the model's config.json.")
    return config


def _check_sizes(fields: dict[str, Any], path: Path) -> None:
    for key in ("head_dim", "intermediate", "experts_per_token", "expert_intermediate"):
        if fields.get(key) == 0:
            raise ProfileError(f"{path}: {key} must be a whole number from 1, not 0.")
    heads, kv_heads = fields["heads"], fields["kv_heads"]
    if heads % kv_heads:
        raise ProfileError(f"{path}: {heads} heads do not divide among {kv_heads} KV heads.")
