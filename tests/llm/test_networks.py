"""Both runtimes against `transformers`, on tiny random weights."""

import copy
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from duplexlm.llm.embedded.decoder import ChatModel, KVCache, PrefixCache
from duplexlm.llm.embedded.graph import is_supported, quantise
from duplexlm.llm.embedded.loading import _cache_file
from duplexlm.llm.embedded.quantised import QuantisedNetwork
from duplexlm.llm.embedded.torch_network import TorchNetwork

SHAPE = {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.1}
FAMILIES = {
    "llama": {},
    "granitemoehybrid": {
        "layer_types": ["attention"] * 2,
        "num_local_experts": 0,
        "shared_intermediate_size": 128,
        "position_embedding_type": "rope",
        "embedding_multiplier": 3.0,
        "residual_multiplier": 0.5,
        "attention_multiplier": 0.4,
        "logits_scaling": 4.0,
    },
    "qwen2": {},
    "mistral": {"sliding_window": 8},
}
TOKENS = torch.randint(100, (300,), generator=torch.Generator().manual_seed(0)).tolist()


@pytest.fixture(scope="module", params=FAMILIES)
def pair(request):
    torch.manual_seed(0)
    config = AutoConfig.for_model(request.param, **SHAPE, **FAMILIES[request.param])
    model = AutoModelForCausalLM.from_config(config).eval()
    assert is_supported(model) == (request.param in ("llama", "granitemoehybrid"))
    twin = copy.deepcopy(model)
    network = QuantisedNetwork(*quantise(twin)) if is_supported(model) else TorchNetwork(twin)
    return model, SimpleNamespace(network=network, check_length=lambda _: None)


def read(cache, prompt):
    """The logits, and the number of steps."""
    steps, count = cache.read(prompt), 0
    try:
        while next(steps):
            count += 1
    except StopIteration as end:
        return end.value, count


@torch.no_grad()
def assert_right(model, prompt, logits):
    exact = model(torch.tensor([prompt])).logits[0, -1]
    assert (logits - exact).norm() < 0.1 * exact.norm()


def test_it_is_right_whatever_was_read_before(pair):
    model, decoder = pair
    cache = PrefixCache(decoder, size=2)
    for prompt in (TOKENS[:5], TOKENS, TOKENS[:290] + TOKENS[:9], TOKENS[:40], TOKENS[7:30]):
        assert_right(model, prompt, read(cache, prompt)[0])


def test_a_request_that_is_still_running_keeps_its_own_cache(pair):
    model, decoder = pair
    cache, other = PrefixCache(decoder), TOKENS[:20] + TOKENS[:5]
    with cache.open(TOKENS[:30]) as running:
        read(running, TOKENS[:30])
        assert_right(model, other, read(cache, other)[0])
        assert_right(model, TOKENS[:31], read(running, TOKENS[:31])[0])


def test_two_conversations_read_only_their_new_tokens(pair):
    model, decoder = pair
    cache, other = PrefixCache(decoder, size=2), TOKENS[:20] + TOKENS[100:]
    read(cache, TOKENS[:250])
    read(cache, other[:200])
    is_kept = model.config.model_type != "mistral"  # A sliding window cannot be taken back.
    assert [read(cache, prompt)[1] == 1 for prompt in (TOKENS[:260], other[:210])] == [is_kept] * 2


def test_a_cached_llm_is_the_same_and_a_damaged_cache_is_made_again(tmp_path, monkeypatch):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"

    def behaviour():
        model = ChatModel(name, torch.device("cpu"))
        prompt = model.prompt([{"role": "user", "content": "Is it 12.50 € , or <b>more</b> ?"}])
        logits = KVCache(model).feed(prompt).tolist()
        return prompt, model.decode(prompt), model.encode("Hi", True), model.stops, logits

    monkeypatch.setenv("DUPLEXLM_CACHE", str(tmp_path))
    _cache_file(name).write_bytes(b"half a file")
    first = behaviour()
    monkeypatch.setattr("duplexlm.llm.embedded.loading.load_pretrained", None)
    assert behaviour() == first
