"""How a model lies on a replica's GPUs: all that its step times depend on."""

import math
from collections import Counter
from typing import Any, NamedTuple, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from perfmodel.limits import MAX_DP_GPUS
from perfmodel.spec.attention import Attention
from perfmodel.spec.backend import DEFAULT_BACKEND, Backend, load_backend
from perfmodel.spec.base import BYTES_PER_VALUE, WIDENED, KvDtype, Spec, Weights
from perfmodel.spec.hardware import NETWORK_FIELDS, Gpu
from perfmodel.spec.model import ModelShape
from perfmodel.spec.sharding import dense_precisions, matrix_precision, uneven_split

# Past this, most requests are shorter than the window, and reserving it would overstate them more.
LONGEST_RESERVED_WINDOW = 1024


class Gemm(NamedTuple):
    """A weight matrix on one GPU, which maps [tokens, k] to [tokens, n] in each of `layers` layers."""

    name: str
    layers: int
    dtype: str
    n: int
    k: int


class Parallelism(Spec):
    tp: PositiveInt = 4
    """The GPUs that split each attention layer."""
    dp: PositiveInt = 1
    """Attention ranks, each of `tp` GPUs, with its own requests and KV. They step together."""
    ep: PositiveInt = 1
    """The groups among which the experts are dealt. Each group's `gpus / ep` GPUs split its experts."""
    expert_slots: PositiveInt | None = None
    """A layer's copies of experts, over all groups. None is the fewest that `ep` divides."""

    @property
    def gpus(self) -> int:
        """Those of one replica."""
        return self.tp * self.dp

    @property
    def layout_flags(self) -> str:
        sizes = {"dp": self.dp, "ep": self.ep}
        return " ".join([f"--tp {self.tp}", *(f"--{key} {size}" for key, size in sizes.items() if size > 1)])


class StepShape(Parallelism):
    """A step table is fitted to this alone, so it is also the table's key in the cache."""

    model: ModelShape
    hardware: Gpu
    weights: Weights = "bf16"
    kv_dtype: KvDtype = "bf16"
    backend_name: str = DEFAULT_BACKEND
    draft_tokens: NonNegativeInt = 0
    """Those that a step verifies for each decode, beside the decode's own."""

    @model_validator(mode="after")
    def _can_split(self) -> Self:
        model, gpu = self.model, self.hardware
        if not model.splits_over(self.tp):
            fitting = ", ".join(str(tp) for tp in range(1, model.heads + 1) if self.starts_at(tp, 1))
            raise ValueError(
                f"{model.name} has {model.heads} heads and {model.kv_heads} KV heads, which do not split "
                f"over {self.tp} GPUs. Use a --tp of {fitting}"
            )
        self._check_experts()
        if self.weights == "int4" and not model.experts:
            raise ValueError(f"int4 is modelled for experts, and {model.name} has none. Use other --weights")
        if self.weights not in gpu.flops and not (model.experts and self.weights in WIDENED):
            choices = " or ".join(gpu.flops)
            raise ValueError(f"{gpu.name} has no {self.weights} kernels. Use --weights {choices}")
        return self

    def _check_experts(self) -> None:
        model, gpus, ep = self.model, self.gpus, self.ep
        if (ep > 1 or self.expert_slots) and not model.experts:
            flag = "--ep" if ep > 1 else "--expert-slots"
            raise ValueError(f"{model.name} has no experts to spread. Leave {flag} out")
        if self.dp > 1 and gpus > MAX_DP_GPUS:
            raise ValueError(
                f"--tp {self.tp} x --dp {self.dp} is {gpus} GPUs, and a replica with attention DP may have "
                f"{MAX_DP_GPUS}, a rack. Use a smaller one, and more --replicas"
            )
        if gpus % ep or ep > max(1, model.experts):
            dividing = ", ".join(str(n) for n in range(1, min(gpus, model.experts) + 1) if gpus % n == 0)
            size = f"--tp {self.tp}" + (f" x --dp {self.dp}" if self.dp > 1 else "")
            raise ValueError(
                f"--ep {ep} must divide {size}, the GPUs of a replica, and be no more than the "
                f"{model.experts} experts of {model.name}. Use an --ep of {dividing}"
            )
        if self.slots % ep or not model.experts <= self.slots <= model.experts * ep:
            nearest = min(-(-max(self.slots, model.experts) // ep), model.experts) * ep
            raise ValueError(
                f"--expert-slots {self.slots} must be a multiple of --ep {ep} that holds each of the "
                f"{model.experts} experts of {model.name}, and none twice in a group. Use {nearest}"
            )

    @property
    def slots(self) -> int:
        """A layer's copies of experts, the redundant ones included."""
        return self.expert_slots or -(-self.model.experts // self.ep) * self.ep

    @property
    def uses_all_to_all(self) -> bool:
        """Whether tokens go to their experts' GPUs alone. Otherwise every GPU gathers all ranks' tokens."""
        has_nvlink = self.hardware.interconnect_latency_us is None
        # Spare slots are for a balancer, which steers the all-to-all.
        is_wide = self.gpus >= self.backend.all_to_all_gpus or self.slots > self.model.experts
        return has_nvlink and self.dp > 1 and self.ep == self.gpus and is_wide

    def starts_at(self, tp: int, ep: int, dp: int = 1) -> bool:
        """Whether the engine can cut the same weights that way. It says nothing of memory."""
        return self.model.splits_over(tp) and not uneven_split(self.model, self.weights, tp, ep, dp)

    @property
    def backend(self) -> Backend:
        return load_backend(self.backend_name)

    def differences(self, other: "StepShape") -> list[str]:
        """The fields in which `other` has other step times. What a GPU is called changes none."""

        def unlabelled(shape: StepShape) -> dict[str, Any]:
            gpu = shape.hardware
            may_use_network = shape.dp > 1 or shape.tp > (gpu.nvlink_gpus or shape.tp)
            idle = {} if may_use_network else dict.fromkeys(NETWORK_FIELDS)
            return dict(shape) | {
                "expert_slots": shape.slots,
                "hardware": gpu.model_copy(update={"name": gpu.kind, "base": None, "source": ""} | idle),
                "model": shape.model.model_copy(update={"kv_precision": "bf16", "vision_weights": 0}),
            }

        mine, theirs = unlabelled(self), unlabelled(other)
        return [name for name in mine if mine[name] != theirs[name]]

    @property
    def draft(self) -> "StepShape":
        """The one layer that drafts tokens, as a model of its own.

        It is the checkpoint's MTP layer or, with none, an EAGLE head: a dense bf16 layer as wide as what a
        token passes in one of the model's.
        """
        model = self.model.draft
        if self.model.draft_layers:
            return self.model_copy(update={"model": model, "draft_tokens": 0})
        passed = model.experts_per_token * model.expert_intermediate + model.shared_intermediate
        dense: dict[str, Any] = dict.fromkeys(("experts", "experts_per_token", "shared_intermediate"), 0)
        head = model.model_copy(update=dense | {"intermediate": passed or model.intermediate})
        plain = {"draft_tokens": 0, "weights": "bf16", "ep": 1, "expert_slots": None}
        return self.model_copy(update=plain | {"model": head})

    @property
    def draft_input_gemm(self) -> tuple[int, int]:
        """On each GPU, as (n, k): it joins a token's embedding and the model's hidden state."""
        return self.model.hidden, 2 * self.model.hidden

    @property
    def gemms(self) -> list[Gemm]:
        """All but the experts and the LM head."""
        model, tp = self.model, self.tp
        dtype = dense_precisions(model, self.weights)[1]
        shared = model.mlp_gemms(tp, model.shared_intermediate) if model.shared_intermediate else {}
        attention = Counter[tuple[str, str, int, int]]()
        for kind, layers in model.attention.items():
            for name, (n, k) in kind.gemms(tp).items():
                attention[name, matrix_precision(model, self.weights, kind, name), n, k] += layers
        parts = (
            *((layers, precision, {name: (n, k)}) for (name, precision, n, k), layers in attention.items()),
            (model.layers - model.expert_layers, dtype, model.mlp_gemms(tp, model.intermediate)),
            (model.expert_layers, dtype, shared),
            (model.expert_layers, "bf16", {"router": (model.experts, model.hidden)}),
        )
        return [
            Gemm(name, layers, precision, *shape)
            for layers, precision, shapes in parts
            for name, shape in shapes.items()
            if layers
        ]

    @property
    def weight_bytes(self) -> float:
        """Over all the replica's GPUs. Each rank has its own copy of all but the experts."""
        model = self.model
        n, k = model.head_gemm(self.tp)
        values = self.gpus * (1 if model.tied_embeddings else 2) * n * k + self.dp * model.vision_weights
        if not self.draft_tokens:
            return self._layer_bytes + values * BYTES_PER_VALUE["bf16"]
        # The draft layer shares the embedding and the LM head.
        values += self.gpus * math.prod(self.draft_input_gemm)
        return self._layer_bytes + self.draft._layer_bytes + values * BYTES_PER_VALUE["bf16"]

    @property
    def _layer_bytes(self) -> float:
        model = self.model
        layers = sum(gemm.layers * gemm.n * gemm.k * BYTES_PER_VALUE[gemm.dtype] for gemm in self.gemms)
        expert = sum(n * k for n, k in model.mlp_gemms(1, model.expert_intermediate).values())
        return self.gpus * layers + model.expert_layers * self.slots * expert * BYTES_PER_VALUE[self.weights]

    def _grows(self, kind: Attention) -> bool:
        """Whether such a layer keeps every token's KV. A long window is counted as doing so, with a note."""
        is_reserved = 0 < kind.window <= LONGEST_RESERVED_WINDOW and 0 in self.model.windows
        return not is_reserved and not kind.state_bytes(self.tp)

    @property
    def growing_layers(self) -> int:
        return sum(layers for kind, layers in self.model.attention.items() if self._grows(kind))

    @property
    def kv_bytes_per_token(self) -> int:
        """The KV of the growing layers and of any draft layer. Like the next, it is over one rank's GPUs."""
        tp, kinds = self.tp, self.model.attention.items()
        own = tp * sum(n * kind.token_bytes(tp, self.kv_dtype) for kind, n in kinds if self._grows(kind))
        return own + (self.draft.kv_bytes_per_token if self.draft_tokens else 0)

    @property
    def kv_bytes_per_request(self) -> int:
        """The other layers' windows and states. Each draft token has a state, in case the next is wrong."""
        tp, states = self.tp, 1 + self.draft_tokens
        return tp * sum(
            layers * (kind.window * kind.token_bytes(tp, self.kv_dtype) + states * kind.state_bytes(tp))
            for kind, layers in self.model.attention.items()
            if not self._grows(kind)
        )
