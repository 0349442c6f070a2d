import pytest
import torch
import transformers

from trainwire.training.devices import DeviceSettings
from trainwire.training.grpo.attention import NAME, prompt_cache
from trainwire.training.grpo.policy import LanguagePolicy
from trainwire.training.grpo.recipe import SamplingSettings
from trainwire.training.language.causal_lm import ModelSettings

GROUPED = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
GROUPED |= {"num_attention_heads": 4, "num_key_value_heads": 2}
LOCAL = {"attention_types": [[["global", "local"], 1]], "window_size": 8}
MODELS = {
    "llama": GROUPED,
    "mistral": GROUPED | {"sliding_window": 8},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2},
    "gpt_neo": {"hidden_size": 32, "num_layers": 2, "num_heads": 2, **LOCAL},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 2},
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_batch_that_begins_alike_gets_the_log_probs_of_each_sequence_alone(byte_model, tmp_path, kind):
    tokenizer = transformers.AutoTokenizer.from_pretrained(byte_model)
    tokenizer.save_pretrained(tmp_path)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), initializer_range=0.3, **MODELS[kind])
    plain = transformers.AutoModelForCausalLM.from_config(config).eval()
    plain.save_pretrained(tmp_path)
    sampling = SamplingSettings(temperature=1.0, max_new_tokens=6)
    policy = LanguagePolicy(ModelSettings(model=str(tmp_path)), sampling, DeviceSettings(device="cpu"), 0)
    start = list(range(10, 50))
    prompts = [start, [*start, 1], [*start, *range(20)], [*start, 1], [*start, 3, 2, 1]]

    assert (prompt_cache(policy.model, prompts) is None) == (kind == "mistral")
    assert (policy.model.config._attn_implementation == NAME) == (kind in ("llama", "mistral"))
    for prompt, reply in zip(prompts, policy.complete(prompts, seed=1), strict=True):
        logits = plain(torch.tensor([prompt + reply.ids])).logits[0, len(prompt) - 1 : -1]
        expected = logits.log_softmax(1)[range(len(reply.ids)), reply.ids]
        assert reply.log_probs == pytest.approx(expected.tolist(), abs=1e-4)
