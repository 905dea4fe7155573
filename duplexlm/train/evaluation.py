"""What a trained model does with recorded turns, and how it sounds."""

from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import jiwer
import numpy as np
import torch
from torch import Tensor

from duplexlm._clock import FRAME_SAMPLES, TICK_S, Audio, ticks
from duplexlm.codec.vectors import silent_latent
from duplexlm.codec.weights import load_decoder
from duplexlm.model.features import split_words
from duplexlm.model.lm import DuplexLM, Inputs
from duplexlm.model.source import Source, find
from duplexlm.model.streams import NOTHING, Action, Status
from duplexlm.runtime.generator import Talker
from duplexlm.runtime.large import load_generator
from duplexlm.train.corpus import read_stereo
from duplexlm.train.dataset import AgentStreams, Encoded
from duplexlm.train.prepared import Prepared
from duplexlm.train.rollout import Flags, Frames, silences_of
from duplexlm.train.transcripts import AGENT
from duplexlm.tts.native.files import has_voice
from duplexlm.tts.native.phrasing import NativeVoice
from duplexlm.tts.native.voice import VoiceModel, load_voice
from duplexlm.tts.pronunciation import NORMALISERS

_BEFORE, _LONGEST, _WAIT = 10, 150, ticks(2)  # frames
_LEAD, _BARGE_IN, _RECOGNITION = 24, 12, 3
_OWN_SILENCE = (5, 12)
_REPLY_FRAMES, _MOST_CASES = 100, 100
_SAMPLES, _SAMPLE_WORDS = 3, 20


def turn_figures(
    lm: DuplexLM, recordings: list[Encoded], agent: AgentStreams | None = None
) -> dict[str, float]:
    """The transformer's own decisions on the users' speech, and on their words if it has those."""
    thresholds, gaps = lm.config.thresholds, []
    turns = ((recording, *turn) for recording in recordings for turn in _turns(recording))
    for recording, frames, start, end in islice(turns, _MOST_CASES):
        starts = (_speaks(lm, agent, recording, frames, False)[start:] > thresholds.start).nonzero()
        gaps.append((start + int(starts[0]) + 1 - end) * TICK_S if len(starts) else np.inf)
    clean, early = [gap for gap in gaps if 0 <= gap < np.inf], sum(gap < 0 for gap in gaps)
    figures: dict[str, float] = {"turns": len(gaps), "clean turns": len(clean)}
    figures["turns cut into"] = early
    if clean:
        figures["median gap, ms"] = round(1000 * float(np.median(clean)))
    for kind, outcome in (("barge-ins", "stopped for"), ("backchannels", "talked through")):
        is_barge_in = kind == "barge-ins"
        cases = ((each, f) for each in recordings for f in _overlaps(each, is_barge_in))
        stops = [
            bool(_speaks(lm, agent, *case, True)[_LEAD:].min() <= 1 - thresholds.stop)
            for case in islice(cases, _MOST_CASES)
        ]
        figures |= {kind: len(stops), f"{kind} {outcome}": stops.count(is_barge_in)}
    return figures


def _speaks(
    lm: DuplexLM, agent: AgentStreams | None, heard: Encoded, frames: Frames, replies: bool
) -> Tensor:
    """The chance of speaking after each frame, if it replies or keeps silent throughout."""
    codes, latents = heard.heard(frames)
    bank = np.full((1, 1 + codes.shape[1]), NOTHING)
    bank = bank if agent is None else agent.speech if replies else agent.silence
    own = bank[np.arange(len(frames)) % len(bank)]
    inputs = Inputs(
        tokens=torch.cat([torch.from_numpy(own), codes], dim=1)[None],
        user_latent=latents[None],
        reading=None if replies else _reading(heard, frames),
        last_action=torch.full((1, len(frames)), Action.SPEAK if replies else Action.SILENCE),
        status=torch.full((1, len(frames)), Status.REPLYING if replies else Status.NO_REPLY),
    )
    return lm(inputs.to(lm.device)).action[0].float().softmax(-1)[:, Action.SPEAK]


def _reading(heard: Encoded, frames: Frames) -> Tensor | None:
    if (readings := heard.readings()) is None:
        return None
    known = torch.zeros(1, len(frames), readings.shape[1])
    for begin, end in silences_of(heard.prepared.user_side().sounding[frames]):
        known[0, begin + _RECOGNITION : end] = torch.tensor(readings[frames[begin]])
    return known


def _overlaps(recording: Encoded, barge_ins: bool) -> Iterator[Frames]:
    """`_LEAD` quiet frames, and then a backchannel, or the first second of a longer turn."""
    side = recording.prepared.user_side()
    for start, end in _spans(side.in_turn if barge_ins else side.acknowledging):
        is_clear = start >= 5 and not side.sounding[start - 5 : start].any()
        if is_clear and (not barge_ins or end - start >= _BARGE_IN):
            quiet = np.resize([start - 4, start - 3, start - 2, start - 3], _LEAD - 1)
            last = start + _BARGE_IN if barge_ins else min(end + 3, len(side.sounding))
            yield np.r_[quiet, start - 1 : last]


def _spans(flags: Flags) -> list[list[int]]:
    return silences_of(~flags).tolist()


def _turns(recording: Encoded) -> list[tuple[Frames, int, int]]:
    """Each one's frames, with its silence drawn out, and where it starts and ends among them."""
    side, turns = recording.prepared.user_side(), []
    for start, end in _spans(side.in_turn):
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
    texts = agents_texts(recordings, _SAMPLES)
    for when, folder in {"before": parent, "after": out}.items():
        if folder and has_voice(folder):
            voice = load_voice(folder)
            for n, (text, speaker) in enumerate(in_turns(texts, voice.config.speakers), start=1):
                yield f"{when}-{n}", said(voice, text, speaker)


def in_turns(texts: list[str], speakers: list[str]) -> Iterator[tuple[str, str]]:
    return zip(texts, cycle(speakers or [""]))


def agents_texts(recordings: list[Prepared], most: int) -> list[str]:
    every = (recording.labels() for recording in recordings)
    turns = (labels.said(AGENT, span) for labels in every for span in labels.floor.agent_turns)
    texts = (" ".join(word.text for word in words[:_SAMPLE_WORDS]) for words in turns)
    return list(islice(filter(split_words, texts), most))


def word_errors(texts: list[str], heard: list[str], language: str) -> dict[str, float]:
    """Both are compared as they would be said, since Whisper writes numbers in digits."""

    def plain(text: str) -> str:
        return " ".join(split_words(" ".join(NORMALISERS.get(language, list)(text.split()))))

    edits = jiwer.process_words(list(map(plain, texts)), list(map(plain, heard)))
    wrong = edits.substitutions + edits.deletions
    return {"words": edits.hits + wrong, "word errors": wrong + edits.insertions}


@torch.inference_mode()
def said(voice: VoiceModel, text: str, speaker: str = "") -> Audio:
    """As that speaker, if the voice has one of the name."""
    reader, state, latents = NativeVoice(voice.planner), None, [silent_latent()] * 3
    reader = reader.as_speaker(speaker) if speaker in voice.config.speakers else reader
    for plan in reader.render(text).plan:
        (_, latent), state = voice.depth.step(torch.from_numpy(plan)[None, None], state)
        latents.append(latent)
    (audio,), _ = load_decoder().step(torch.cat(latents, dim=1))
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
