"""Attention for generating with a model whose heads share keys and values, as most do."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

NAME = "trainwire_sdpa"


def use_grouped_attention(model: Any) -> None:
    """With padding, Transformers copies the whole cache for each head of a group, at every token."""
    config = model.config
    is_grouped = getattr(config, "num_key_value_heads", None) not in (
        None,
        getattr(config, "num_attention_heads", None),
    )
    if is_grouped and config._attn_implementation == "sdpa" and model.is_backend_compatible():
        AttentionInterface.register(NAME, _attend)
        AttentionMaskInterface.register(NAME, sdpa_mask)
        model.set_attn_implementation(NAME)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> Any:
    """For one new token, the heads of a group are so many queries of one head."""
    batch, heads, length, width = query.shape
    if length > 1 or attention_mask is None or options.get("position_bias") is not None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    grouped = query.reshape(batch, key.shape[1], -1, width)
    found = functional.scaled_dot_product_attention(grouped, key, value, attention_mask, scale=options.get("scaling"))
    return found.reshape(batch, 1, heads, -1), None
