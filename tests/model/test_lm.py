from dataclasses import replace

import pytest
import torch

from duplexlm.model import prosody
from duplexlm.model.config import ModelConfig, TransformerConfig
from duplexlm.model.lm import DuplexLM, Inputs
from duplexlm.model.memory import WIDTHS, TurnMemory
from duplexlm.model.streams import Action
from duplexlm.model.words import WordEncoder
from duplexlm.train.settings import read_shape

TINY = ModelConfig(
    temporal=TransformerConfig(dim=16, layers=2, heads=2, hidden=24, context=5),
    depth=TransformerConfig(dim=8, layers=2, heads=2, hidden=12, context=3, rotary=False),
    text_card=11,
    card=11,
    codebooks=3,
    unified=True,
    meaning_width=4,
)
FRAMES = 17
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.mps.is_available(), reason="no MPS")),
]


@pytest.fixture(params=["tables", "vectors", "released"])
def lm(request):
    torch.manual_seed(0)
    config = replace(TINY, audio_input="tables" if request.param == "tables" else "vectors")
    if request.param == "released":
        config = replace(config, unified=False, patient_head=True)
    lm = DuplexLM(config, torch.randn(3, 11, 512)).requires_grad_(False)
    for head in filter(None, (lm.aside, lm.addressed)):
        head.weight.normal_()
    return lm


def random_inputs():
    return Inputs(
        tokens=torch.randint(-1, 11, (2, FRAMES, 7)),
        user_latent=torch.randn(2, FRAMES, 512 + prosody.WIDTH),
        last_action=torch.randint(3, (2, FRAMES)),
        status=torch.randint(3, (2, FRAMES)),
        words=torch.randint(100, (4, 6)),
        words_at=torch.randint(-1, 4, (2, FRAMES)),
        ending=torch.randint(3, (2, FRAMES, 12)),
    )


def part(inputs, frames):
    given = {k: v for k, v in vars(inputs).items() if v is not None}
    return Inputs(**{k: v if k == "words" else v[:, frames] for k, v in given.items()})


def stream(lm, inputs, state):
    steps = [lm(part(inputs, slice(n, n + 1)).to(lm.device), state) for n in range(FRAMES)]
    given = [name for name, output in vars(steps[0]).items() if output is not None]
    return {name: torch.cat([vars(step)[name] for step in steps], dim=1).cpu() for name in given}


@pytest.mark.parametrize("device", DEVICES)
def test_streaming_equals_the_training_forward_past_the_context(lm, device):
    inputs = random_inputs()
    whole = {name: output for name, output in vars(lm(inputs)).items() if output is not None}
    lm.to(device)
    torch.testing.assert_close(stream(lm, inputs, lm.new_state(2)), whole, atol=1e-4, rtol=1e-4)


def test_a_reset_slot_starts_afresh_and_its_neighbour_goes_on(lm):
    inputs, state = random_inputs(), lm.new_state(2)
    first = stream(lm, inputs, state)["hidden"]
    for tensor, fresh in zip(state.tensors, lm.new_state(1).tensors, strict=True):
        tensor[0] = fresh[0]
    second = stream(lm, inputs, state)["hidden"]
    torch.testing.assert_close(second[0], first[0])
    assert not torch.allclose(second[1, 0], first[1, 0])


def test_the_future_changes_nothing(lm):
    inputs = random_inputs()
    torch.testing.assert_close(lm(part(inputs, slice(9))).action, lm(inputs).action[:, :9])


def test_the_memory_of_a_turn_outlasts_silence_and_a_false_start_but_not_a_reply():
    memory, state = TurnMemory(2).requires_grad_(False), torch.zeros(1, sum(WIDTHS))
    memory.speech.weight.fill_(4)

    def after(frames, user_sounds, action):
        heard = torch.full((1, frames, 2), 1.0 if user_sounds else -1.0)
        peaks = torch.zeros(1, frames, prosody.BANDS)
        state[:] = memory(heard, peaks, heard, torch.full((1, frames), action), state)[2]
        return state[0, :2].round().tolist()

    assert after(100, True, Action.SILENCE) == after(900, False, Action.SILENCE) == [100, 100]
    assert after(7, False, Action.BACKCHANNEL) == [100, 0]
    assert after(3, False, Action.SPEAK) == [73, 0]
    assert after(60, False, Action.SPEAK) == [0, 0]


def test_words_mean_the_same_beside_longer_ones_as_alone():
    torch.manual_seed(0)
    encoder, rows = WordEncoder(8), torch.tensor([[5, 9, 0, 0], [1, 2, 3, 4], [0, 0, 0, 0]])
    together = encoder(rows)
    torch.testing.assert_close(together[0], encoder(rows[:1, :2])[0])
    torch.testing.assert_close(together[2], encoder.mix(torch.zeros(48)))


def test_acoustic_codes_arrive_one_step_late(lm):
    tokens = torch.arange(14).reshape(1, 2, 7)
    assert lm.delayed(tokens).tolist() == [[[0, 1, 11, 11, 4, 11, 11], [7, 8, 2, 3, 11, 5, 6]]]


def test_depth_decoding_sees_the_logits_that_training_does(lm):
    hidden, text, seen = torch.randn(5, 16), torch.randint(11, (5,)), []
    codes = lm.depth_decode(hidden, text, lambda logits: seen.append(logits) or logits.argmax(-1))
    forced = lm.depth_logits(hidden, torch.cat([text[:, None], codes], dim=1))
    torch.testing.assert_close(torch.stack(seen, dim=1), forced)


def test_the_7b_config_has_moshis_tensors():
    with torch.device("meta"):
        tensors = DuplexLM(read_shape("moshi-7b")).state_dict()
    expected = {
        "text_emb.weight": (32001, 4096),
        "emb.15.weight": (2049, 4096),
        "text_linear.weight": (32000, 4096),
        "out_norm.alpha": (1, 1, 4096),
        "transformer.layers.31.self_attn.in_projs.0.weight": (12288, 4096),
        "transformer.layers.31.gating.linear_in.weight": (22528, 4096),
        "depformer_in.7.weight": (1024, 4096),
        "depformer_emb.6.weight": (2049, 1024),
        "depformer_text_emb.weight": (32001, 1024),
        "depformer.layers.5.self_attn.out_projs.7.weight": (1024, 1024),
        "depformer.layers.5.gating.7.linear_out.weight": (1024, 2816),
        "linears.7.weight": (2048, 1024),
    }
    assert {name: tuple(tensors[name].shape) for name in expected} == expected
    assert round(sum(tensor.numel() for tensor in tensors.values()) / 1e9, 1) == 7.7
