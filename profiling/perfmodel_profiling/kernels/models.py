"""A model's shape, without the analysis stack. A test holds it equal to perfmodel's own."""

from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from perfmodel_profiling import ProfileError
from perfmodel_profiling.kernels.model_config import read_config

SIZES = ("layers", "hidden", "heads", "kv_heads", "head_dim", "intermediate", "vocab")
CATALOG = {
    "llama-2-7b": (32, 4096, 32, 32, 128, 11008, 32000),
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
}
_WITH_EXPERTS: dict[str, dict[str, Any]] = {
    "qwen3-30b-a3b": {"experts": 128},
    "qwen3-235b-a22b": {"experts": 128},
    "minimax-m2.5": {"experts": 256, "precision": "fp8"},
    "gpt-oss-120b": {"experts": 128, "precision": "mxfp4"},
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
        kv_heads = self.fields["kv_heads"]
        return bool(self.fields["heads"] % tp == 0 and (kv_heads % tp == 0 or tp % kv_heads == 0))

    def heads(self, tp: int) -> dict[str, int]:
        """On one GPU. KV heads are replicated when there are more GPUs than heads."""
        heads, kv_heads, head_dim = (self.fields[name] for name in ("heads", "kv_heads", "head_dim"))
        return {"heads": heads // tp, "kv_heads": max(1, kv_heads // tp), "head_dim": head_dim}

    def layer_shapes(self, tp: int) -> list[tuple[int, int]]:
        """The (n, k) of each matrix on one GPU that a checkpoint may quantise, apart from the experts."""
        fields, hidden = self.fields, self.fields["hidden"]
        heads, kv_heads, head_dim = self.heads(tp).values()
        shapes = [((heads + 2 * kv_heads) * head_dim, hidden), (hidden, heads * head_dim)]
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
        return Model({"name": key, **sizes, **_WITH_EXPERTS.get(key, {})}, True)
    if path.is_dir():
        path /= "config.json"
    elif not path.exists() and path.suffix.lower() != ".json":
        nearest = "".join(f" Did you mean {each}?" for each in get_close_matches(key, CATALOG, 1))
        raise ProfileError(
            f"--model {name} is unknown.{nearest} Give a config.json, or one of {', '.join(CATALOG)}."
        )
    return Model(
        read_config(path, path.absolute().parent.name if path.stem == "config" else path.stem), False
    )
