import json
from collections import Counter

import numpy as np
import pytest
import soundfile
import soxr

from duplexlm import DuplexError
from duplexlm.bench.manifest import SHIPPED, read_manifest, scenes_of_call
from duplexlm.bench.scene import take_evenly
from duplexlm.cli.plan import SAMPLE
from training.pack import split_of

TURN = {"kind": "turn", "audio": str(SAMPLE)}


def manifest(tmp_path, *scenes, encoding="utf-8"):
    listed = [{"id": str(n), "set": "s", "steps": [TURN]} | scene for n, scene in enumerate(scenes)]
    path = tmp_path / "scenes.json"
    path.write_text(json.dumps({"format_version": 1, "scenes": listed}), encoding=encoding)
    return path


def test_the_shipped_scenes_play_and_their_speakers_are_held_out():
    scenes = read_manifest(SHIPPED)
    assert all(scene.read() for scene in scenes)
    for scene in scenes:
        named = {step.speaker for step in scene.steps if step.speaker and scene.set != "telephone"}
        assert {split_of(name) for name in named} <= {"test" if scene.split == "test" else "dev"}


def test_a_limit_keeps_the_share_of_each_set(tmp_path):
    scenes = read_manifest(manifest(tmp_path, *[{"set": "big"}] * 9, *[{"set": "small"}] * 3))
    assert Counter(scene.set for scene in take_evenly(scenes, 4)) == {"big": 3, "small": 1}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_saved_on_windows_reads_the_same(tmp_path, encoding):
    assert read_manifest(manifest(tmp_path, {}, encoding=encoding)) == read_manifest(
        manifest(tmp_path, {})
    )


@pytest.mark.parametrize(
    ("scenes", "cause"),
    [
        ([{"steps": [{"kind": "control"}]}], "scene 1: it must begin with a turn"),
        ([{}, {"steps": [TURN | {"kind": "cough"}]}], "scene 2: `kind` must be one of"),
        ([{"steps": [TURN | {"afterr": 1}]}], "a step has no key 'afterr', only kind"),
        ([{"remarks": ""}], "a scene has no key 'remarks'"),
        ([{"steps": [TURN | {"after": float("nan")}]}], "`after` must be a number"),
        ([{"steps": [TURN | {"speech": [[2, 1]]}]}], "rising order"),
        ([{"steps": [{"kind": "turn"}]}], "needs `audio`"),
        ([{"id": "a"}, {"id": "a"}], "2 scenes have the id 'a'"),
        (
            [{"split": s, "steps": [TURN | {"speaker": "kim"}]} for s in ("tune", "test")],
            "'kim' is in both",
        ),
    ],
)
def test_a_bad_manifest_is_named(tmp_path, scenes, cause):
    with pytest.raises(DuplexError, match=f"scenes.json: .*{cause}"):
        read_manifest(manifest(tmp_path, *scenes))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"end": 99}, "no part from"),
        ({"channel": 1}, "no channel 1"),
        ({"speech": [[1, 50]]}, "runs past"),
    ],
)
def test_a_step_that_does_not_fit_its_audio_is_named(tmp_path, fields, cause):
    (scene,) = read_manifest(manifest(tmp_path, {"steps": [TURN | fields]}))
    with pytest.raises(DuplexError, match=f"sample.flac: .*{cause}"):
        scene.read()


@pytest.mark.parametrize(("agent_channel", "rate", "crosstalk"), [(0, 24_000, 0), (1, 8000, 0.08)])
def test_a_call_is_cut_into_turns_and_backchannels(
    tmp_path, question, piper, agent_channel, rate, crosstalk
):
    reply = piper.render("Rice and beans are cheap and they keep well for a long time.").audio
    agent, user = np.random.default_rng(0).normal(0, 3e-4, (2, 26 * 24_000))
    word = question[14_000:24_000]
    for track, sound, at in [
        (user, question, 0), (agent, reply, 3.5), (user, word, 5), (user, question, 9),
        (user, question, 12.5), (agent, reply, 16), (user, question, 22),
    ]:  # fmt: skip
        track[int(at * 24_000) :][: len(sound)] += sound
    sides = [agent + crosstalk * user, user + crosstalk * agent][:: -1 if agent_channel else 1]
    soundfile.write(tmp_path / "call.wav", soxr.resample(np.stack(sides, 1), 24_000, rate), rate)
    (scene,) = scenes_of_call(tmp_path / "call.wav", "call", agent_channel)
    assert [step.kind for step in scene.steps] == ["turn", "backchannel", "control", "turn"]
    first, backchannel, _, second = scene.steps
    times = [step.start + step.speech[-1][1] for step in (first, backchannel, second)]
    assert times == pytest.approx([2.8, 5.4, 15.3], abs=0.3)
    assert second.start < 10, "a pause does not end a turn, and an unanswered turn is left out"
