"""PersonaPlex's prefix, against the oracle's transformer fed one step at a time."""

import io
import tarfile
from dataclasses import replace

import pytest
import soundfile
import torch

from duplexlm import DuplexError
from duplexlm.model import kyutai
from duplexlm.model.config import TransformerConfig
from duplexlm.model.monologue import PAD
from duplexlm.model.source import find
from duplexlm.model.transformer import Transformer
from duplexlm.runtime import moshi, prompts
from duplexlm.runtime.backend import Slot
from duplexlm.runtime.generator import Cue, Talker
from duplexlm.runtime.large import load_generator
from duplexlm.runtime.moshi import MoshiBackend
from duplexlm.runtime.prompts import read_prefix, role_tokens, voice_prompt_of
from tests.large import oracle

SILENCE, TONE = (
    [948, 243, 1178, 546, 1736, 1030, 1978, 2008],
    [430, 1268, 381, 1611, 1095, 1495, 56, 472],
)
CLIP = torch.arange(40).reshape(5, 8) * 7
DELAYS = oracle.loaders._lm_kwargs["delays"]


@pytest.fixture(scope="module")
def plex(tmp_path_factory):
    theirs, config = oracle.new_lm(context=120)
    folder = oracle.write(
        tmp_path_factory.mktemp("plex"), theirs.state_dict(), config | {"model_type": "personaplex"}
    )
    generator, checkpoint = load_generator(
        find(folder), torch.device("cpu"), "exact", 2, temperature=0
    )
    return theirs, generator, checkpoint.tokenizer, folder


def delayed(frames):
    """PersonaPlex's cache: stream k of frame t lies at t + delay, after initial tokens."""
    initial = [800] + [2048] * 16
    return torch.tensor(
        [
            [initial[k] if t <= d else frames[t - d][k] for k, d in enumerate(DELAYS)]
            for t in range(len(frames))
        ]
    )


def packed(content):
    torch.save(content, buffer := io.BytesIO())
    return buffer.getvalue()


@torch.inference_mode()
def test_it_goes_on_from_voice_and_role_and_hears_the_user_a_step_late(plex, question):
    theirs, generator, tokenizer, _ = plex
    role = role_tokens(tokenizer, "Be brief.")
    assert role == tokenizer.encode("<system> Be brief. <system>")
    prompt = [[PAD, *codes, *TONE] for codes in CLIP.tolist()]
    prompt += [[token, *SILENCE, *TONE] for token in [PAD] * 6 + role + [PAD] * 6]
    generator.begin(
        talker := Talker(0), read_prefix(generator.lm, voice_prompt_of(generator.lm, CLIP), role)
    )
    heard, ours = question[20 * 1920 : 30 * 1920], []
    with generator.lm.text_linear.register_forward_hook(lambda *call: ours.append(call[-1])):
        steps = [generator.step([talker], frame[None])[0] for frame in heard.reshape(-1, 1920)]
    (user, _), _ = generator.encoder.step(torch.tensor(heard)[None])
    assert list(steps[0].codes) == SILENCE
    live = [
        [step.token, *step.codes, *codes]
        for step, codes in zip(steps[1:], user[0].tolist(), strict=False)
    ]
    _, logits = theirs.forward_text(delayed(prompt + live).T[None])
    torch.testing.assert_close(torch.cat(ours), logits[0, 0, -10:], atol=1e-3, rtol=0)
    assert logits[0, 0, -10:].argmax(-1).tolist() == [step.next_token for step in steps]


@torch.inference_mode()
def test_a_packaged_voice_equals_its_clip(plex):
    theirs, generator, _, folder = plex
    rows = delayed([[PAD, *codes, *TONE] for codes in CLIP.tolist()] + [[-2] * 17])
    embedded = theirs.text_emb(rows[:4, 0]) + sum(
        emb(rows[:4, 1 + k]) for k, emb in enumerate(theirs.emb)
    )
    content = packed({"embeddings": embedded[:, None, None], "cache": rows[[4, 5, 2, 3]].T[None]})
    with tarfile.open(folder / kyutai.VOICES, "w:gz") as archive:
        (member := tarfile.TarInfo("voices/NATF2.pt")).size = len(content)
        archive.addfile(member, io.BytesIO(content))
    packaged, lm = prompts.packaged_voices(find(folder)), generator.lm
    voices = (
        prompts.load_voice_prompt("NATF2.pt", packaged, lm, generator.encoder),
        voice_prompt_of(lm, CLIP),
    )
    torch.testing.assert_close(*(vars(read_prefix(lm, voice, [9])) for voice in voices))
    with pytest.raises(DuplexError, match=r"NATM9: no such voice.*NATF2"):
        prompts.load_voice_prompt("NATM9", packaged, lm, generator.encoder)


def test_a_voice_file_cannot_run_code(plex, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    with pytest.raises(DuplexError, match="holds more than tensors"):
        prompts.saved_voice("x.pt", packed({"embeddings": Trap()}), plex[1].lm)
    assert not (tmp_path / "made").exists()


@torch.inference_mode()
def test_a_recording_gives_the_same_voice_at_any_level(plex, question, tmp_path):
    generator, voices = plex[1], []
    for gain in (1, 0.25):
        soundfile.write(tmp_path / "voice.wav", question[24_000:48_000] * gain, 24_000, "FLOAT")
        voices.append(
            prompts.load_voice_prompt(
                str(tmp_path / "voice.wav"), {}, generator.lm, generator.encoder
            )
        )
    torch.testing.assert_close(*map(vars, voices))


def test_a_prefix_is_computed_once_and_a_long_role_is_refused(plex, monkeypatch):
    computed = []
    monkeypatch.setattr(moshi, "read_prefix", lambda *x: computed.append(x) or read_prefix(*x))
    engine, slots = MoshiBackend(plex[1], plex[2], None, 3, None, {}), [Slot(), Slot(), Slot()]
    for slot, role in zip(slots, ["A cook.", "A pilot.", "A cook."], strict=True):
        engine.admit(slot, seed=0)
        with pytest.raises(DuplexError, match="only 60 fit"):
            engine.prompt(slot, role * 30)
        engine.prompt(slot, role)
    made = [engine.speak(dict.fromkeys(slots, Cue())) for _ in range(4)]
    cook, pilot, again = ([step[slot][1:] for step in made] for slot in slots)
    assert (len(computed), cook == again, cook == pilot) == (2, True, False)
    with pytest.raises(DuplexError, match="memory for only 3"):
        engine.admit(Slot(), seed=0)


@pytest.mark.parametrize("steps", [9, 16, 17, 200])
@torch.inference_mode()
def test_pinned_steps_survive_as_if_just_before_the_window(steps):
    torch.manual_seed(0)
    transformer = Transformer(TransformerConfig(dim=16, layers=1, heads=2, hidden=16, context=16))
    x, ring = torch.randn(1, steps, 16), replace(transformer.new_ring(1), pinned=torch.tensor([5]))
    ring.entries[..., :5, :], ring.position[:] = transformer.read_prefix(x[:, :5])[1], 5
    outputs = [transformer(step, ring) for step in x[:, 5:].split(1, dim=1)]
    expected = transformer(torch.cat([x[:, :5], x[:, 5:][:, -11:]], dim=1))
    torch.testing.assert_close(outputs[-1], expected[:, -1:], atol=1e-4, rtol=0)
