"""What a trained model does with recorded turns, and how it sounds."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from duplexlm._clock import FRAME_SAMPLES, TICK_S, Audio, ticks
from duplexlm.codec.mimi import SILENCE
from duplexlm.codec.weights import load_decoder
from duplexlm.model.lm import Action, DuplexLM, Inputs
from duplexlm.model.source import Source, find
from duplexlm.runtime.generator import Talker
from duplexlm.runtime.large import load_generator
from duplexlm.train.corpus import read_stereo
from duplexlm.train.dataset import Dataset, Encoded
from duplexlm.train.prepared import Prepared
from duplexlm.train.rollout import Frames
from duplexlm.train.transcripts import AGENT
from duplexlm.tts.native.phrasing import NativeVoice
from duplexlm.tts.native.voice import VoiceModel, has_voice, load_voice

_BEFORE, _LONGEST, _WAIT = 10, 150, ticks(2)  # frames
_OWN_SILENCE = (5, 12)
_REPLY_FRAMES = 100
_SAMPLES, _SAMPLE_WORDS = 3, 20


def turn_figures(lm: DuplexLM, data: Dataset, most: int) -> dict[str, float]:
    """When a model that keeps silent would have taken the floor, by sound alone."""
    turns = ((recording, *turn) for recording in data.recordings for turn in _turns(recording))
    gaps = []
    for recording, frames, start, end in islice(turns, most):
        codes, latents = recording.heard(frames)
        silence = torch.from_numpy(data.agent.silence.take(range(len(frames)), 0, mode="wrap"))
        idle = torch.zeros(1, len(frames), dtype=torch.long)
        tokens = torch.cat([silence, codes], dim=1)[None]
        inputs = Inputs(tokens=tokens, user_latent=latents[None], last_action=idle, status=idle)
        chances = lm(inputs.to(lm.device)).action[0, start:].float().softmax(-1)[:, Action.SPEAK]
        starts = (chances > lm.config.thresholds.start).nonzero()
        gaps.append((start + int(starts[0]) + 1 - end) * TICK_S if len(starts) else np.inf)
    clean = [gap for gap in gaps if 0 <= gap < np.inf]
    early = sum(gap < 0 for gap in gaps)
    figures = {"turns": len(gaps), "clean turns": len(clean), "turns cut into": early}
    return figures | ({"median gap, ms": round(1000 * float(np.median(clean)))} if clean else {})


def _turns(recording: Encoded) -> list[tuple[Frames, int, int]]:
    """Each one's frames, with its silence drawn out, and where it starts and ends among them."""
    side, turns = recording.prepared.user_side(), []
    edges = np.flatnonzero(np.diff(side.in_turn, prepend=False, append=False)).reshape(-1, 2)
    for start, end in edges.tolist():
        quiet = np.logical_and.accumulate(~side.sounding[end : end + _OWN_SILENCE[1]]).sum() - 1
        if quiet >= _OWN_SILENCE[0] and not side.unanswered[end]:
            first, last = max(0, start - _BEFORE, end - _LONGEST), end + quiet
            repeats = np.resize([last - 2, last - 3, last - 2, last - 1], _WAIT - 1 - quiet)
            turns.append((np.r_[first:last, repeats], max(0, start - first), end - first))
    return turns


def samples(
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
    count = min(_REPLY_FRAMES, len(user) // FRAME_SAMPLES)
    frames = user[: count * FRAME_SAMPLES].reshape(count, 1, FRAME_SAMPLES)
    talker = Talker(0)
    return np.concatenate(
        [generator.step([talker], frame.copy())[0].audio + frame[0] for frame in frames]
    )
