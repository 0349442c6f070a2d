"""A flow-matching model of correct answers, token by token, and the decoder that it guides.

Each token has a fixed random code. The velocity field carries Gaussian noise, along straight paths, to the code of the
next token, given the image, the question and the answer so far. With a reader, it is the exact field of a mixture: of
the tokens that the reader points at, and of the learned field where it points at none.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trainwire.errors import TrainwireError
from trainwire.training.language.causal_lm import IGNORED, predict
from trainwire.training.vision.encoders import Standardizer
from trainwire.training.vision.policy import PromptEmbeddings, VisualTextFusion
from trainwire.training.vision.reader import PassageReader, Reading
from trainwire.training.vision.recipe import ALPHA

CODE = 32
WIDTH = 192
RECENT = 3  # tokens that are seen in order; earlier ones are averaged
TRAINING_DRAWS = 2
# Later on its path, a point identifies its token whatever the question is, so the error says nothing about the answer.
TIMES, TIME_STEP = (0.05, 0.15, 0.25, 0.35), 0.1
SHORTLIST = 16  # the likeliest tokens, which the flow model scores
POINTED = 16  # the reader's likeliest places, which enter the field
PATHS, EULER_STEPS = 16, 10  # for the flow model's own answer


class FlowInput(NamedTuple):
    """What the flow model knows of each question."""

    image: Tensor  # [B, image_dim]
    text: Tensor  # [B, text_dim]
    reading: Reading | None = None


class Condition(NamedTuple):
    """What the field depends on at one place of an answer."""

    hidden: Tensor  # [..., WIDTH]
    pointed: Tensor  # [..., K] tokens; K is 0 with no reading
    log_probs: Tensor  # [..., K + 1], of each and of none

    def __call__(self, *index: Any) -> Condition:
        """Indexes the leading dimensions."""
        return Condition(*(part[(*index, slice(None))] for part in self))


class FlowModel(nn.Module):  # type: ignore[misc]
    """A conditional velocity field, whose error estimates the log-likelihood of an answer's next token."""

    def __init__(self, vocabulary: int, image_dim: int, text_dim: int) -> None:
        super().__init__()
        random = np.random.RandomState(0)  # NumPy promises this stream for ever, so the codes need no saving
        sizes = (vocabulary, len(TIMES), PATHS)
        codes, noise, starts = (torch.tensor(random.randn(rows, CODE)).float() for rows in sizes)
        self.register_buffer("starts", starts, persistent=False)
        self.register_buffer("codes", functional.normalize(codes) * CODE**0.5, persistent=False)
        self.register_buffer("noise", torch.cat([noise, -noise]), persistent=False)
        self.register_buffer("times", torch.tensor(TIMES * 2)[:, None], persistent=False)
        self.image_scale, self.text_scale = Standardizer(image_dim), Standardizer(text_dim)
        self.image, self.text = nn.Linear(image_dim, WIDTH), nn.Linear(text_dim, WIDTH)
        self.prefix = nn.Linear((RECENT + 1) * CODE + 1, WIDTH)
        self.mix = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))
        self.point = nn.Linear(CODE + 1, WIDTH)
        self.field = nn.Sequential(nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, CODE))
        self.reader: PassageReader | None = None

    def conditions(self, given: FlowInput, tokens: Tensor) -> Condition:
        """[B, T] → [B, T + 1]: before each token, and after the last."""
        codes = functional.pad(self.codes[tokens.clamp(min=0)], (0, 0, RECENT, 0))
        counts = torch.arange(tokens.shape[1] + 1, device=tokens.device)[None, :, None].expand(len(tokens), -1, 1)
        earlier = codes.cumsum(1)[:, RECENT - 1 :] / counts.clamp(min=1)
        prefix = self.prefix(torch.cat([codes.unfold(1, RECENT, 1).flatten(2), earlier, counts.log1p()], 2))
        image, text = self.image_scale(given.image), self.text_scale(given.text)
        seen, asked = self.image(image)[:, None], self.text(text)[:, None]
        hidden = self.mix(torch.cat([seen + asked + prefix, (seen * asked).expand_as(prefix)], 2))
        if self.reader is None or given.reading is None:
            return Condition(hidden, counts[..., :0], torch.zeros_like(hidden[..., :1]))
        log_probs = self.reader(image, text, given.reading, tokens)
        best, places = log_probs[..., :-1].topk(min(POINTED, log_probs.shape[2] - 1))
        pointed = given.reading.tokens.flatten(1)[:, None].take_along_dim(places, 2).clamp(min=0)
        return Condition(hidden, pointed, torch.cat([best, log_probs[..., -1:]], 2))

    def velocity(self, point: Tensor, time: Tensor, condition: Condition) -> Tensor:
        """[..., CODE], [..., 1] → [..., CODE]. Time runs from noise at 0 to the code at 1."""
        end = self.field(self.point(torch.cat([point * time * 2, time], -1)) + condition.hidden)
        learned = (end - point) / (1 - time).clamp(min=0.5)
        if not condition.pointed.shape[-1]:
            return learned
        # Each part counts by its chance of having led to this point. The learned one may lead to any code.
        codes, variance = self.codes[condition.pointed], time**2 + (1 - time) ** 2
        distances = (point[..., None, :] - time[..., None] * codes).square().sum(-1)
        near = -distances / (2 * (1 - time) ** 2) - CODE * (1 - time).log()
        anywhere = -point.square().sum(-1, keepdim=True) / (2 * variance) - CODE / 2 * variance.log()
        shares = (condition.log_probs + torch.cat([near, anywhere.expand_as(near[..., :1])], -1)).softmax(-1)
        towards = (shares[..., :-1, None] * (codes - point[..., None, :])).sum(-2) / (1 - time)
        return towards + shares[..., -1:] * learned

    def loss(self, given: FlowInput, tokens: Tensor) -> tuple[Tensor, int]:
        """The flow-matching error, summed over the tokens that are not IGNORED, and their number."""
        real = tokens != IGNORED
        condition = self.conditions(given, tokens)(..., slice(-1))(real)(..., None)
        codes = self.codes[tokens[real]][:, None].expand(-1, TRAINING_DRAWS, -1)
        time = torch.rand_like(codes[..., :1]).square()  # most often early, where the condition matters
        return self._error(codes, torch.randn_like(codes), time, condition).mean(1).sum() / CODE, len(codes)

    def log_likelihood(self, tokens: Tensor, condition: Condition) -> Tensor:
        """[...] → [...]: the early part of the variational bound, -∫ t / (1 - t) |error|² dt.

        The noise is fixed, so an answer always gets the same score.
        """
        time = self.times.expand(*tokens.shape, -1, -1)
        errors = self._error(self.codes[tokens][..., None, :], self.noise, time, condition(..., None))
        return -(errors * (self.times / (1 - self.times))[:, 0]).mean(-1) * len(TIMES) * TIME_STEP

    def rewards(self, given: FlowInput, tokens: Tensor) -> Tensor:
        """[B, T], from 0 to 1: at each step, the geometric mean of the likelihoods from that token to the end.

        So the first is the whole answer's reward, and no token is blamed for those before it.
        """
        real = tokens != IGNORED
        scores = self.log_likelihood(tokens.clamp(min=0), self.conditions(given, tokens)(..., slice(-1))) * real
        to_end, count = (values.flip(1).cumsum(1).flip(1) for values in (scores, real))
        return (to_end / count.clamp(min=1)).exp() * real

    def answer(self, given: FlowInput, limit: int, stops: Sequence[int]) -> Tensor:
        """[B, A], padded with IGNORED. The field is integrated, and each token is where most of the paths end."""
        written = torch.zeros(len(given.image), 0, dtype=torch.long, device=self.codes.device)
        going = written.new_ones(len(written), 1, dtype=torch.bool)
        while written.shape[1] < limit and going.any():
            condition = self.conditions(given, written)(..., slice(-1, None))
            points = self.starts.expand(len(written), -1, -1)
            for step in range(EULER_STEPS):
                time = torch.full_like(points[..., :1], step / EULER_STEPS)
                points = points + self.velocity(points, time, condition) / EULER_STEPS
            tokens = torch.stack([(ends @ self.codes.T).argmax(1).mode().values for ends in points])[:, None]
            written = torch.cat([written, tokens.masked_fill(~going, IGNORED)], 1)
            going = going & ~torch.isin(tokens, written.new_tensor(stops))
        return written

    def _error(self, code: Tensor, noise: Tensor, time: Tensor, condition: Condition) -> Tensor:
        point = (1 - time) * noise + time * code
        return (self.velocity(point, time, condition).float() - (code - noise)).square().sum(-1)


class FlowGuidedDecoder:
    """The next token's score is its log-prob plus `alpha` times its log-likelihood under the flow model.

    `alpha` may be [B, 1], with a value for each row.
    """

    def __init__(self, flow: FlowModel | None = None, alpha: float | Tensor = ALPHA) -> None:
        self.flow, self.alpha = flow, alpha

    def guide(self, log_probs: Tensor, context: FlowInput, written: Tensor) -> Tensor:
        """[B, V] → [B, V]. `written` has the tokens so far."""
        assert self.flow is not None
        shortlist = log_probs.topk(min(SHORTLIST, log_probs.shape[1])).indices
        scores = self.flow.log_likelihood(shortlist, self.flow.conditions(context, written)(..., slice(-1, None)))
        # Tokens outside the shortlist get its lowest score.
        whole = scores.min(1, keepdim=True).values.expand_as(log_probs).scatter(1, shortlist, scores)
        return log_probs + self.alpha * whole

    def generate(
        self,
        policy: VisualTextFusion,
        prompts: PromptEmbeddings,
        limit: int,
        context: FlowInput | None = None,
        random: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The best tokens, or with `random` a draw: [B, A], padded with IGNORED, and the policy's own log-probs."""
        embeddings, attended, copies = prompts
        written = attended.new_zeros(len(copies), 0)
        chosen_log_probs, cache = [], None
        going = torch.ones(len(copies), 1, dtype=torch.bool, device=policy.device)
        last, stops = (torch.tensor(values, device=policy.device) for values in ([-1], policy.stops))
        while written.shape[1] < limit and going.any():
            given = policy.inputs(embeddings, attended) | {policy.cache_name: cache}
            output = predict(policy.language, last, **given, use_cache=True)
            cache, log_probs = output[policy.cache_name], output.logits[:, 0].float().log_softmax(1)
            if not written.shape[1]:
                cache.reorder_cache(copies)
                log_probs, attended = log_probs[copies], attended[copies]
            scores = log_probs
            if log_probs.isnan().any():
                raise TrainwireError("the model's output is NaN: its weights are broken, or need --precision fp32")
            if self.flow is not None and context is not None:
                scores = self.guide(log_probs, context, written)
            tokens = scores.argmax(1, True) if random is None else scores.softmax(1).multinomial(1, generator=random)
            written = torch.cat([written, tokens.masked_fill(~going, IGNORED)], 1)
            chosen_log_probs.append(log_probs.gather(1, tokens) * going)
            going = going & ~torch.isin(tokens, stops)
            embeddings = policy.language.get_input_embeddings()(tokens)
            attended = torch.cat([attended, torch.ones_like(tokens)], 1)
        return written, torch.cat(chosen_log_probs, 1)
