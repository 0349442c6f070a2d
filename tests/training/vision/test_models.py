from collections import Counter

import pytest
import torch

from trainwire.errors import TrainwireError
from trainwire.training.language.causal_lm import IGNORED
from trainwire.training.vision import FlowGuidedDecoder, MSCConnector, RAGModule
from trainwire.training.vision.encoders import ImageFeatures
from trainwire.training.vision.questions import Passage
from trainwire.training.vision.retrieval import KnowledgeBase


def reach(scan, patch):
    """How much each of 5 x 5 outputs depends on one patch."""
    torch.manual_seed(0)
    connector, patches = MSCConnector(8, 16, 32, scan), torch.randn(1, 25, 8)
    changed = patches.index_copy(1, torch.tensor([patch]), torch.randn(1, 1, 8))
    return (connector(changed) - connector(patches)).abs().sum(2)[0]


def test_scans_carry_a_patch_both_ways_and_come_back_in_patch_order():
    assert reach("mlp", 7).nonzero().flatten().tolist() == [7]
    along, across = reach("bidirectional", 7), reach("cross", 7)
    assert along.argmax() == across.argmax() == 7
    assert along[[5, 6, 8, 9]].min() > 5 * along[[2, 12]].max() > 0
    assert across[[2, 12]].min() > 5 * along[[2, 12]].max()


def test_pooling_leaves_fewer_tokens_that_depend_on_every_patch():
    connector, patches = MSCConnector(8, 16, 32, "mlp", pool=2), torch.randn(1, 49, 8, requires_grad=True)
    (tokens := connector(patches)).square().sum().backward()
    assert tokens.shape == (1, 4, 16) and patches.grad.abs().sum(2).all()


def test_the_cross_scan_treats_rows_and_columns_alike():
    connector, patches = MSCConnector(8, 16, 32, "cross"), torch.randn(2, 25, 8)
    turned = torch.arange(25).view(5, 5).T.flatten()
    torch.testing.assert_close(connector(patches[:, turned]), connector(patches)[:, turned])


@pytest.mark.parametrize("kind", ["clip", "dinov2"])
def test_features_are_the_encoders_patches_and_are_computed_once(tiny, data, blobs, tmp_path, kind):
    images = [data.training[0].image, None, data.held_out[0].image]
    features, outputs = ImageFeatures(tiny(kind), 4, blobs.get, tmp_path), []
    features.model.register_forward_hook(lambda _, __, output: outputs.append(output.last_hidden_state))
    found = features(images)
    torch.testing.assert_close(found[[0, 2]], outputs[0][:, -16:], atol=1e-2, rtol=1e-2)
    assert not found[1].any()
    assert ImageFeatures(tiny(kind), 4, {}.__getitem__, tmp_path)(images).equal(found)
    next(tmp_path.rglob("*.npy")).write_bytes(b"cut")
    torch.testing.assert_close(ImageFeatures(tiny(kind), 4, blobs.get, tmp_path)(images), found, atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("language", ["llama", "gpt2", "mamba", "mamba2"])
def test_a_padded_batch_writes_and_scores_as_transformers_does_one_by_one(new_agent, data, language):
    agent, questions = new_agent(language), [*data.training[:3], data.training[1]]
    policy, texts, patches = agent.policy, [each.text for each in questions], agent.patches(questions)
    with torch.no_grad():
        prompts = policy.prompts(texts, patches)
        written, probs = FlowGuidedDecoder().generate(policy, prompts, 4)
        assert not prompts.attended.all() and prompts.copies.tolist() == [0, 1, 2, 1]
        for row in range(4):
            alone = policy.prompts(texts[row : row + 1], patches[row : row + 1]).embeddings
            theirs = policy.language.generate(inputs_embeds=alone, max_new_tokens=4, do_sample=False, pad_token_id=0)
            assert written[row][written[row] != IGNORED].tolist() == theirs[0].tolist()
        written[0, 1:] = written[3, 2:] = IGNORED
        torch.testing.assert_close(policy.log_probs(prompts, written), probs * (written != IGNORED), atol=1e-4, rtol=0)


def test_a_prompt_that_is_too_long_says_so(new_agent, data):
    with pytest.raises(TrainwireError, match="takes 64: shorten"):
        new_agent("gpt2", grid=8).answer(data.training[:1], 1, None)


def retriever(groups, candidates=32):
    vectors = torch.nn.functional.normalize(torch.tensor([[1, 0.0], [1, 0.3], [1, 0.45], [0, 1]]))
    passages = [Passage(str(number), "", group) for number, group in enumerate(groups)]
    return RAGModule(KnowledgeBase(passages, vectors, candidates), 3, 4, 2)


def test_passages_are_drawn_with_the_chances_that_their_log_probs_state():
    rag, count = retriever([None] * 4, candidates=3), 6000
    query = rag.query(torch.randn(count, 3), torch.tensor([[1.0, 0]]).expand(count, -1)).detach()
    assert rag.retrieve(query[:1], [""]).passages.tolist() == [[0, 1]]
    drawn = rag.retrieve(query, [""] * count, torch.Generator().manual_seed(0))
    pairs = list(map(tuple, drawn.passages.tolist()))
    stated = dict(zip(pairs, drawn.log_probs.sum(1).exp().tolist(), strict=True))
    assert len(stated) == 6
    assert {pair: times / count for pair, times in Counter(pairs).items()} == pytest.approx(stated, abs=0.02)


def test_a_question_never_retrieves_the_answers_about_its_own_image():
    rag = retriever(["a", "a", "b", "c"])
    assert rag.retrieve(torch.tensor([[1.0, 0]] * 2), ["a", "c"]).passages.tolist() == [[2, 3], [0, 1]]
