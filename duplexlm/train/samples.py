"""Sound from a checkpoint, to hear what training did."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from duplexlm._clock import FRAME_SAMPLES, Audio
from duplexlm.codec.mimi import SILENCE
from duplexlm.codec.weights import load_decoder
from duplexlm.model.source import Source, find
from duplexlm.runtime.generator import Talker
from duplexlm.runtime.large import load_generator
from duplexlm.train.corpus import read_stereo
from duplexlm.train.prepared import Prepared
from duplexlm.train.transcripts import AGENT
from duplexlm.tts.native.phrasing import NativeVoice
from duplexlm.tts.native.voice import VoiceModel, has_voice, load_voice

_REPLY_FRAMES = 100
_SAMPLES, _SAMPLE_WORDS = 3, 20


def make(
    out: Path, parent: Path | None, recordings: list[Prepared], device: torch.device
) -> Iterator[tuple[str, Audio]]:
    """Each with its name. `parent` holds the voice that it had before, if that changed."""
    source = find(out.resolve())
    if source.config.is_moshi:
        user = read_stereo(recordings[0].path, recordings[0].agent_channel)[1]
        yield "after-1", _conversed(source, user, device)
    every = (recording.labels() for recording in recordings)
    turns = (labels.said(AGENT, span) for labels in every for span in labels.floor.agent_turns)
    texts = [" ".join(w.text for w in words[:_SAMPLE_WORDS]) for words in islice(turns, _SAMPLES)]
    for when, folder in {"before": parent, "after": out}.items():
        if folder and has_voice(folder):
            voice = load_voice(folder)
            yield from ((f"{when}-{n}", said(voice, text)) for n, text in enumerate(texts, start=1))


@torch.inference_mode()
def said(voice: VoiceModel, text: str) -> Audio:
    state, codes = None, [torch.tensor([[SILENCE]])] * 3
    for plan in NativeVoice(voice.planner).render(text).plan:
        (frame,), state = voice.depth.step(torch.from_numpy(plan)[None, None], state)
        codes.append(frame)
    (audio,), _ = load_decoder().step(torch.cat(codes, dim=1))
    return audio[0, 2 * FRAME_SAMPLES :].numpy()


def _conversed(source: Source, user: Audio, device: torch.device) -> Audio:
    """A Moshi-shaped model against the start of a user's channel, with both voices mixed."""
    generator, _ = load_generator(source, device, "fast", capacity=1)
    frames = user[: min(_REPLY_FRAMES, len(user) // FRAME_SAMPLES) * FRAME_SAMPLES].reshape(
        -1, 1, FRAME_SAMPLES
    )
    talker = Talker(0)
    return np.concatenate(
        [generator.step([talker], frame.copy())[0].audio + frame[0] for frame in frames]
    )
