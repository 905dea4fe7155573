"""Align each utterance's units, and cut batches from all of them laid end to end.

Units get their lengths from word times alone, with a hidden Markov model fitted to the corpus. It
starts from words divided evenly, so it needs no dictionary or model of the language.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from duplexlm.train.voice.utterances import PHASES, VoiceUtterance
from duplexlm.tts.native.depth import PAST_FRAMES
from duplexlm.tts.native.planner import (
    FRAME_STEPS,
    PITCH_AT,
    STEP_S,
    point_times,
    unit_ids,
)
from duplexlm.tts.native.spelling import STRESSES, Speller
from duplexlm.tts.speech import COMMA, FULL_STOP, GAPS, NO_PAUSE

_ROUNDS, _FITTED_ON = 6, 300
_OFFSETS = range(-12, 13, 2)  # in steps: word times are often all early or all late
# Without these, the silence that begins a "p" or "t" would count as a pause.
_UNMARKED_PAUSE_COST, _SHORTEST_PAUSE = 40.0, 10
_SLACK_S = 0.15  # by which word times may be wrong at no cost
_COST_PER_S = 5.0  # low, since a transcript may time only whole sentences
_SILENT_DB = -45
_PHASE_STEPS = FRAME_STEPS // PHASES
_LEAD_STEPS, _TAIL_STEPS = 10, 22  # of silence that are kept
_WINDOW_UNITS, _WINDOW_FRAMES = 64, 48


@dataclass(frozen=True)
class StateChain:
    """An utterance's units, after a full stop that stands for the silence before it."""

    utterance: VoiceUtterance
    units: list[str]
    owners: Tensor  # each state's unit
    sounds: list[str]  # each state's name
    spans: Tensor  # [states, 2]: where the word times put it, in steps


def state_chain(utterance: VoiceUtterance, speller: Speller) -> StateChain | None:
    """None if there is nothing to say, or no time or voice to say it with."""
    spelled = speller.spell([word.text for word in utterance.words])
    said = [(word, units) for word, units in zip(utterance.words, spelled, strict=True) if units]
    if not said or utterance.pitch.isnan().any():
        return None
    seconds = len(utterance.pitch) * STEP_S
    all_units, states = [FULL_STOP], [(0, "", 0.0, said[0][0].start)]
    next_starts = [word.start for word, _ in said[1:]] + [seconds]
    for n, ((word, units), next_start) in enumerate(zip(said, next_starts, strict=True)):
        if units[-1] == NO_PAUSE and n == len(said) - 1:
            units = [*units[:-1], FULL_STOP]
        sounds = [
            (len(all_units) + u, name) for u, unit in enumerate(units) for name in _states(unit)
        ]
        edges = np.linspace(word.start, word.end, len(sounds) + 1)
        states += [(*sound, edges[s], edges[s + 1]) for s, sound in enumerate(sounds)]
        all_units += units
        states.append((len(all_units) - 1, "", word.end, next_start))
    owners, names, *spans = zip(*states, strict=True)
    if len(states) > len(utterance.pitch):
        return None
    steps = torch.tensor(spans, dtype=torch.float32).T / STEP_S
    return StateChain(utterance, all_units, torch.tensor(owners), list(names), steps)


def _states(unit: str) -> list[str]:
    """Two for a sound, and three for a long one."""
    sound = unit.strip(STRESSES)
    return [] if unit in GAPS else [f"{sound}{n}" for n in range(2 + (len(sound) > 1))]


class Aligner:
    """Each state is a Gaussian over the spectrum and its slope. They share one covariance."""

    def __init__(self, chains: list[StateChain], others: Sequence[StateChain] = ()) -> None:
        """It is fitted to `chains`, and can align the `others` too."""
        names = sorted({"", *(sound for chain in (*chains, *others) for sound in chain.sounds)})
        self._numbers = {name: number for number, name in enumerate(names)}
        sample = chains[:: max(1, len(chains) // _FITTED_ON)]
        features = torch.cat([_features(chain) for chain in sample])
        guesses = {n: torch.cat([self._first_guess(s, n) for s in sample]) for n in _OFFSETS}
        self._offset = min(guesses, key=lambda offset: self._fit(features, guesses[offset]))
        self._fit(features, guesses[self._offset])
        for _ in range(_ROUNDS):
            self._fit(features, torch.cat([self._sounds(s)[self._path(s)] for s in sample]))

    def align(self, chain: StateChain) -> tuple[list[str], Tensor]:
        """The units, with a comma wherever the speaker paused, and their lengths in steps."""
        steps = chain.owners[self._path(chain)].bincount(minlength=len(chain.units))
        unmarked = torch.tensor([unit == NO_PAUSE for unit in chain.units])
        closures = steps * (unmarked & (steps < _SHORTEST_PAUSE))
        steps += closures.roll(1) - closures
        lengths = zip(chain.units, steps.tolist(), strict=True)
        return [COMMA if unit == NO_PAUSE and n else unit for unit, n in lengths], steps

    def _sounds(self, chain: StateChain) -> Tensor:
        return torch.tensor([self._numbers[sound] for sound in chain.sounds])

    def _first_guess(self, chain: StateChain, offset: int) -> Tensor:
        spectrum = chain.utterance.spectrum
        starts = chain.spans[:, 0].cummax(0).values + offset
        states = torch.searchsorted(starts, torch.arange(len(spectrum)) + 0.5).clamp(min=1) - 1
        return self._sounds(chain)[states] * (spectrum.max(1).values > _SILENT_DB)

    def _fit(self, features: Tensor, sounds: Tensor) -> float:
        """Returns the spread that is left within states."""
        # One extra example of the average stands in for a sound that the sample lacks.
        sums = features.mean(0).repeat(len(self._numbers), 1).index_add(0, sounds, features)
        means = sums / (1 + sounds.bincount(minlength=len(sums)))[:, None]
        covariance = (features - means[sounds]).T.cov() + torch.eye(features.shape[1])
        self._weights = torch.linalg.solve(covariance, means.T)
        self._biases = -(means * self._weights.T).sum(1) / 2
        return covariance.logdet().item()

    def _path(self, chain: StateChain) -> Tensor:
        """The likeliest state at each step, by Viterbi's algorithm."""
        fit = (_features(chain) @ self._weights + self._biases)[:, self._sounds(chain)]
        step = torch.arange(len(fit))[:, None] - self._offset
        outside_s = torch.maximum(chain.spans[:, 0] - step, step - chain.spans[:, 1]) * STEP_S
        scores = (fit - _COST_PER_S * (outside_s - _SLACK_S).relu()).double().numpy()
        optional = np.array([chain.units[unit] == NO_PAUSE for unit in chain.owners.tolist()])
        # A state is reached over an optional pause, from the state before, or from itself.
        skips = np.where(np.roll(optional, 1), 0, -np.inf)
        moves = np.stack([skips, -_UNMARKED_PAUSE_COST * optional, np.zeros(len(optional))])
        best = np.full((len(scores), 2 + len(optional)), -np.inf)
        sources, best[0, 2] = sliding_window_view(best, len(optional), axis=1), 0
        for t in range(1, len(scores)):
            best[t, 2:] = (sources[t - 1] + moves).max(0) + scores[t]
        path = [len(optional) - 1]
        for source in sources[-2::-1]:
            path.append(path[-1] - 2 + int((source[:, path[-1]] + moves[:, path[-1]]).argmax()))
        return torch.tensor(path[::-1])


def _features(chain: StateChain) -> Tensor:
    spectrum = chain.utterance.spectrum.float()
    padded = F.pad(spectrum.T, (2, 2), "replicate").T
    return torch.cat([spectrum, padded[4:] - padded[:-4]], dim=1)


@dataclass(frozen=True)
class VoiceBatch:
    ids: Tensor  # [B, U, 3]
    speakers: Tensor  # [B]
    prosody: Tensor  # [B, U, 4]: each unit's steps, level and two pitches
    times: Tensor  # [B, points]
    pitch: Tensor  # [B, points]
    codes: Tensor  # [B, past + T, K]
    vectors: Tensor  # [B, T, 512]
    inside: Tensor  # [B, T]: whether the frame ends before the window's units do


def batch_of(speakers: Sequence["VoiceDataset"], size: int, device: torch.device) -> VoiceBatch:
    """They have equal shares of it, however much each has said."""
    counts = torch.randint(len(speakers), (size,)).bincount()
    parts = [vars(speakers[n].batch(count, n)) for n, count in enumerate(counts.tolist()) if count]
    return VoiceBatch(**{k: torch.cat([part[k] for part in parts]).to(device) for k in parts[0]})


class VoiceDataset:
    """Of one speaker."""

    def __init__(self, chains: list[StateChain], aligner: Aligner, symbols: str) -> None:
        units, lengths = zip(*map(aligner.align, chains), strict=True)
        parts = [_trimmed(chain, steps) for chain, steps in zip(chains, lengths, strict=True)]
        # The silence before an utterance joins the gap that ends the one before it.
        for earlier, later in zip(parts, [*parts[1:], parts[0]], strict=True):
            earlier["steps"][-1] += later["steps"][0]
        lead = int(parts[0]["steps"][0])
        self._steps = torch.cat([part["steps"][1:] for part in parts])
        self._starts = self._steps.cumsum(0) - self._steps + lead
        self._ids = unit_ids([unit for each in units for unit in each[1:]], symbols)
        columns = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        self.vectors, self._codes = columns["vectors"], columns["codes"]
        level, pitch = columns["level"], columns["pitch"]
        level, self._pitch = ((x - x.mean()) / x.std().clamp(min=1e-3) for x in (level, pitch))
        owners = torch.arange(len(self._steps)).repeat_interleave(self._steps)
        totals = torch.zeros(len(self._steps)).index_add(0, owners, level.roll(-lead))
        self._level = totals / self._steps.clamp(min=1)

    @property
    def frames(self) -> int:
        return len(self._codes) // PHASES

    def batch(self, size: int, speaker: int) -> VoiceBatch:
        """Windows begin and end anywhere, as the words known so far do. The timeline is a ring."""
        total = len(self._pitch)
        first = torch.randint(len(self._steps), (size, 1))
        units = (first + torch.arange(_WINDOW_UNITS)) % len(self._steps)
        steps, start = self._steps[units].float(), self._starts[first]
        offsets = (steps[..., None] * torch.tensor(PITCH_AT)).long()
        pitch_at = self._starts[units][..., None] + offsets
        spare = (steps.sum(1, keepdim=True) - _WINDOW_FRAMES * FRAME_STEPS).clamp(min=0)
        phase = (start + (torch.rand(size, 1) * (spare + FRAME_STEPS)).long()) // _PHASE_STEPS + 1
        frames = phase + PHASES * torch.arange(-PAST_FRAMES, _WINDOW_FRAMES)
        points = point_times(_WINDOW_FRAMES)
        ends = frames[:, PAST_FRAMES:] * _PHASE_STEPS + FRAME_STEPS - start
        frames %= len(self._codes)
        lengths_and_levels = torch.stack([steps, self._level[units]], dim=-1)
        return VoiceBatch(
            ids=self._ids[units],
            speakers=torch.full((size,), speaker),
            prosody=torch.cat([lengths_and_levels, self._pitch[pitch_at % total]], dim=-1),
            times=phase * _PHASE_STEPS - start + points,
            pitch=self._pitch[(phase * _PHASE_STEPS + points.long()) % total],
            codes=self._codes[frames].long(),
            vectors=self.vectors[frames[:, PAST_FRAMES:]].float(),
            inside=ends <= steps.sum(1, keepdim=True),
        )


def _trimmed(chain: StateChain, steps: Tensor) -> dict[str, Tensor]:
    utterance = chain.utterance
    lead = max(0, int(steps[0]) - _LEAD_STEPS) // _PHASE_STEPS
    tail = max(0, int(steps[-1]) - _TAIL_STEPS) // _PHASE_STEPS
    phases = slice(lead, len(utterance.codes) - tail)
    kept = slice(phases.start * _PHASE_STEPS, phases.stop * _PHASE_STEPS)
    cut = F.pad(torch.tensor([lead]), (0, len(steps) - 1))
    cut[-1] = tail
    return {
        "steps": steps - cut * _PHASE_STEPS,
        "level": utterance.spectrum[kept].float().max(1).values,
        "pitch": utterance.pitch[kept],
        "vectors": utterance.vectors[phases],
        "codes": utterance.codes[phases],
    }
