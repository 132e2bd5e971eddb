"""The kinds of attention. Each gives its weight matrices, its KV bytes and its kernels."""

from perfmodel.spec.attention.base import Attention
from perfmodel.spec.attention.grouped import GroupedAttention
from perfmodel.spec.attention.latent import LatentAttention
from perfmodel.spec.attention.linear import LinearAttention
from perfmodel.spec.attention.sparse import SparseAttention

__all__ = ["Attention", "GroupedAttention", "LatentAttention", "LinearAttention", "SparseAttention"]
