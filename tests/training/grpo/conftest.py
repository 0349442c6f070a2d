import pytest

from trainwire.training.devices import DeviceSettings
from trainwire.training.grpo.policy import LanguagePolicy
from trainwire.training.grpo.recipe import SamplingSettings
from trainwire.training.language.causal_lm import ModelSettings


@pytest.fixture(scope="session")
def byte_model(tmp_path_factory):
    """A random Llama whose tokens are the printable characters, with a chat template that knows no tools."""
    import string

    import torch
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    vocabulary = {character: at for at, character in enumerate(string.printable[:95] + "\n")}
    folder, backend = tmp_path_factory.mktemp("byte-model"), Tokenizer(models.WordLevel(vocabulary, unk_token="?"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated"), decoders.Fuse()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>")
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role }}:{{ m.content }}<end>{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), attention_dropout=0.1, **sizes)).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def policy(byte_model):
    def make(max_new_tokens=8, **model):
        sampling = SamplingSettings(temperature=0.7, max_new_tokens=max_new_tokens)
        return LanguagePolicy(ModelSettings(model=byte_model, **model), sampling, DeviceSettings(device="cpu"), 0)

    return make
