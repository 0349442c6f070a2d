"""Saves work in attention: on heads that share keys and values, and on prompts that begin alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.cache_utils import DynamicCache, DynamicLayer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from trainwire.training.language.causal_lm import predict

NAME = "trainwire_sdpa"
MIN_SHARED_TOKENS = 64  # a second forward pass must save this many


def common_length(ids: Tensor) -> int:
    """How many tokens all rows begin with."""
    return int((ids == ids[0]).all(0).cumprod(0).sum())


def prefix_cache(model: Any, ids: Tensor, length: int) -> DynamicCache | None:
    """The cache of the first `length` tokens, which all rows of `ids` have in common. None if it would not help."""
    if length * (len(ids) - 1) < MIN_SHARED_TOKENS:
        return None
    if any(type(layer) is not DynamicLayer for layer in DynamicCache(config=model.config).layers):
        return None  # other kinds are changed in place
    cache = predict(model, ids.new_zeros(1), input_ids=ids[:1, :length], use_cache=True).get("past_key_values")
    if cache is not None:
        cache.batch_repeat_interleave(len(ids))
    return cache


def prompt_cache(model: Any, prompts: Sequence[Sequence[int]]) -> DynamicCache | None:
    """The cache of all but each prompt's last token, padded on the left. None unless the prompts begin alike."""
    width = max(map(len, prompts))
    # They are read with padding on the right: after the prefix, it would change the distances that some models use.
    ids = torch.tensor([[*prompt[:-1], *[0] * (width - len(prompt))] for prompt in prompts], device=model.device)
    shared = common_length(ids[:, : max(0, min(map(len, prompts)) - 2)])
    if (cache := prefix_cache(model, ids, shared)) is None:
        return None
    predict(model, ids.new_zeros(1), input_ids=ids[:, shared:], past_key_values=cache, use_cache=True)
    padding = ids.new_tensor([[width - len(prompt)] for prompt in prompts])
    order = ((torch.arange(width - 1, device=ids.device) - padding) % (width - 1))[:, None, :, None]
    for layer in cache.layers:
        layer.keys, layer.values = layer.keys.take_along_dim(order, 2), layer.values.take_along_dim(order, 2)
    return cache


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
