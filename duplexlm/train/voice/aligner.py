"""Find each unit's length from word times alone, with a hidden Markov model fitted to the corpus.

It starts from words divided evenly, so it needs no dictionary or model of the language.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from duplexlm.train.voice.utterances import Utterance
from duplexlm.tts.native.planner import STEP_S
from duplexlm.tts.native.spelling import STRESSES, Speller
from duplexlm.tts.speech import COMMA, FULL_STOP, GAPS, NO_PAUSE

_ROUNDS, _FITTED_ON = 6, 300
_OFFSETS = range(-12, 13, 2)  # in steps: word times are often all early or all late
# Without these, the silence that begins a "p" or "t" would count as a pause.
_UNMARKED_PAUSE_COST, _SHORTEST_PAUSE = 40.0, 10
_SLACK_S = 0.15  # by which word times may be wrong at no cost
_COST_PER_S = 100.0
_SILENT_DB = -45


@dataclass(frozen=True)
class Script:
    """An utterance's units, after a full stop that stands for the silence before it."""

    utterance: Utterance
    units: list[str]
    owners: Tensor  # each state's unit
    sounds: list[str]  # each state's name
    spans: Tensor  # [states, 2]: where the word times put it, in steps


def script_of(utterance: Utterance, speller: Speller) -> Script | None:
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
    return Script(utterance, all_units, torch.tensor(owners), list(names), steps)


def _states(unit: str) -> list[str]:
    """Two for a sound, and three for a long one."""
    sound = unit.strip(STRESSES)
    return [] if unit in GAPS else [f"{sound}{n}" for n in range(2 + (len(sound) > 1))]


class Aligner:
    """Each state is a Gaussian over the spectrum and its slope. They share one covariance."""

    def __init__(self, scripts: list[Script], others: Sequence[Script] = ()) -> None:
        """It is fitted to `scripts`, and can align the `others` too."""
        names = sorted({"", *(sound for script in (*scripts, *others) for sound in script.sounds)})
        self._numbers = {name: number for number, name in enumerate(names)}
        sample = scripts[:: max(1, len(scripts) // _FITTED_ON)]
        features = torch.cat([_features(script) for script in sample])
        guesses = {n: torch.cat([self._first_guess(s, n) for s in sample]) for n in _OFFSETS}
        self._offset = min(guesses, key=lambda offset: self._fit(features, guesses[offset]))
        self._fit(features, guesses[self._offset])
        for _ in range(_ROUNDS):
            self._fit(features, torch.cat([self._sounds(s)[self._path(s)] for s in sample]))

    def align(self, script: Script) -> tuple[list[str], Tensor]:
        """The units, with a comma wherever the speaker paused, and their lengths in steps."""
        steps = script.owners[self._path(script)].bincount(minlength=len(script.units))
        unmarked = torch.tensor([unit == NO_PAUSE for unit in script.units])
        closures = steps * (unmarked & (steps < _SHORTEST_PAUSE))
        steps += closures.roll(1) - closures
        lengths = zip(script.units, steps.tolist(), strict=True)
        return [COMMA if unit == NO_PAUSE and n else unit for unit, n in lengths], steps

    def _sounds(self, script: Script) -> Tensor:
        return torch.tensor([self._numbers[sound] for sound in script.sounds])

    def _first_guess(self, script: Script, offset: int) -> Tensor:
        spectrum = script.utterance.spectrum
        starts = script.spans[:, 0].cummax(0).values + offset
        states = torch.searchsorted(starts, torch.arange(len(spectrum)) + 0.5).clamp(min=1) - 1
        return self._sounds(script)[states] * (spectrum.max(1).values > _SILENT_DB)

    def _fit(self, features: Tensor, sounds: Tensor) -> float:
        """Returns the spread that is left within states."""
        # One extra example of the average stands in for a sound that the sample lacks.
        sums = features.mean(0).repeat(len(self._numbers), 1).index_add(0, sounds, features)
        means = sums / (1 + sounds.bincount(minlength=len(sums)))[:, None]
        covariance = (features - means[sounds]).T.cov() + torch.eye(features.shape[1])
        self._weights = torch.linalg.solve(covariance, means.T)
        self._biases = -(means * self._weights.T).sum(1) / 2
        return covariance.logdet().item()

    def _path(self, script: Script) -> Tensor:
        """The likeliest state at each step, by Viterbi's algorithm."""
        fit = (_features(script) @ self._weights + self._biases)[:, self._sounds(script)]
        step = torch.arange(len(fit))[:, None] - self._offset
        outside_s = torch.maximum(script.spans[:, 0] - step, step - script.spans[:, 1]) * STEP_S
        scores = (fit - _COST_PER_S * (outside_s - _SLACK_S).relu()).double().numpy()
        optional = np.array([script.units[unit] == NO_PAUSE for unit in script.owners.tolist()])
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


def _features(script: Script) -> Tensor:
    spectrum = script.utterance.spectrum.float()
    padded = F.pad(spectrum.T, (2, 2), "replicate").T
    return torch.cat([spectrum, padded[4:] - padded[:-4]], dim=1)
