import numpy as np
import pytest

import duplexlm


def frames_of(*parts):
    audio = np.concatenate([np.zeros(p * 24_000) if np.isscalar(p) else p for p in parts])
    return audio[: len(audio) // 1920 * 1920].reshape(-1, 1920)


@pytest.mark.parametrize("which", ["model", "piper_model"])
def test_each_conversation_of_a_changing_batch_is_as_it_would_be_alone(
    which, request, question, server
):
    model = request.getfixturevalue(which)
    calls = [
        ({"seed": 1}, frames_of(question, 3), 0),
        ({"say": "One, two, three, four, five, six, seven, eight."}, frames_of(1, question), 4),
        ({"say": "Hello there."}, frames_of(2), 9),
        ({"say": "A late arrival."}, frames_of(2), 45),
    ]
    alone = []
    for options, frames, _ in calls:
        with model.conversation(llm_delay=0.5, **options) as conversation:
            alone.append([conversation.step(frame) for frame in frames])

    rng, together, opened = np.random.default_rng(0), [[] for _ in calls], {}
    for tick in range(120):
        for n, (options, frames, joins) in enumerate(calls):
            if tick == joins:
                opened[n] = model.conversation(llm_delay=0.5, **options)
            if n in opened and len(together[n]) == len(frames):
                opened.pop(n).close()
        due = [n for n in rng.permutation(list(opened)) if rng.random() < 0.85]
        results = model.step({opened[n]: calls[n][1][len(together[n])] for n in due})
        for n in due:
            together[n].append(results[opened[n]])

    for steps, expected in zip(together, alone, strict=True):
        (sounds, events), (its_sounds, its_events) = (
            zip(*x, strict=True) for x in (steps, expected)
        )
        assert events == its_events
        assert np.array_equal(sounds, its_sounds)
        assert np.abs(sounds).max() > 0.1


def test_one_bad_frame_costs_no_conversation_a_tick(model):
    with model.conversation() as good, model.conversation() as bad:
        with pytest.raises(ValueError, match="frame"):
            model.step({good: np.zeros(1920), bad: np.zeros(7)})
        assert model.step({good: np.zeros(1920)})[good][1].time == 0.08
    assert model.step({}) == {}


def test_another_models_conversation_is_refused(model, piper_model):
    with piper_model.conversation() as foreign, pytest.raises(ValueError, match="this model"):
        model.step({foreign: np.zeros(1920)})


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match="'fast', 'exact' or 'int8'"):
        duplexlm.load(precision="int4")
