"""A critic for a language model: a linear head that predicts the return from the state before each token."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

PREFIX = "critic."  # of its weights in a checkpoint, which actors and exports ignore


class ValueHead(nn.Module):  # type: ignore[misc]
    """It reads the input of the model's output layer, so one forward pass serves both. It starts at 0."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        output = model.get_output_embeddings()
        self._on_input = output.register_forward_pre_hook
        self.head = nn.Linear(output.weight.shape[1], 1, device=model.device)
        for weight in self.head.parameters():
            nn.init.zeros_(weight)

    @contextmanager
    def reading(self) -> Iterator[list[Tensor]]:
        """The states of each forward pass of the model within the block."""
        states: list[Tensor] = []
        with self._on_input(lambda _, given: states.append(given[0])):
            yield states

    def forward(self, states: Tensor) -> Tensor:
        return self.head(nn.functional.layer_norm(states.float(), states.shape[-1:]))[..., 0]
