import json
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import soundfile
import torch

from duplexlm.cli.main import main
from duplexlm.train.preparation import Said

REPLIES = ["One moment. Rice and beans are cheap.", "One moment. Oats cost very little.",
           "One moment. Try a food bank.", "One moment. Soup is good too."]  # fmt: skip
TINY = """
[model]
text_card = 330
audio_input = "vectors"
temporal = {dim = 16, layers = 1, heads = 2, hidden = 32, context = 8}
[training]
batch = 4
window_frames = 60
exchanges_per_step = 8
save_every = 3
learning_rate = 0.01
[voice]
batch = 2
save_every = 2
"""


@pytest.fixture(scope="session")
def calls(question, piper):
    """Each one's stereo audio, and its words. The user speaks until 2.9 s."""
    made = []
    for reply in map(piper.render, REPLIES):
        audio = np.zeros((7 * 24_000, 2), np.float32)
        audio[: len(question), 1] = question
        audio[80_000 : 80_000 + len(reply.audio), 0] = reply.audio
        starts = [3.34 + at for _, at in reply.words] + [3.1 + len(reply.audio) / 24_000]
        words = [[w, starts[n : n + 2], "SPEAKER_MAIN"] for n, (w, _) in enumerate(reply.words)]
        loud = np.flatnonzero(np.abs(question) > 0.04)[[0, -1]] / 24_000
        made.append(
            (audio, [["What to eat if you have no money?", loud.tolist(), "SPEAKER_OTHER"], *words])
        )
    return made


@contextmanager
def killed_at(step):
    """Ends the run when it has taken that many steps, over all its stages."""
    backward, left = torch.Tensor.backward, list(range(step))

    def counted(loss):
        if not left:
            raise SystemExit
        left.pop()
        backward(loss)

    with mock.patch.object(torch.Tensor, "backward", counted), pytest.raises(SystemExit):
        yield


def write_call(path, audio, words=None, **more):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, audio, 24_000)
    if words is not None:
        path.with_suffix(".json").write_text(json.dumps({"alignments": words, **more}))
    return path


@pytest.fixture(scope="session")
def corpus(tmp_path_factory, calls):
    folder = tmp_path_factory.mktemp("corpus")
    for n, call in enumerate(calls):
        write_call(folder / f"call{n}.wav", *call, agent="ann" if n else "bob")
    (folder / "tiny.toml").write_text(TINY)
    return folder


@pytest.fixture
def finetune(corpus, tmp_path, capsys, monkeypatch, question):
    """Returns the exit status, and all that was printed."""
    english = [Said(question, [(0.5, 2.9)], is_turn=True)]  # The bench's would take a minute.
    monkeypatch.setattr("duplexlm.cli.finetune._english_speech", lambda: english)

    def run(out, *flags, steps=6, source=corpus, tiny=True):
        config = ["--config", corpus / "tiny.toml"] * tiny
        arguments = [
            source,
            "-o",
            tmp_path / out,
            "--steps",
            steps,
            "--device",
            "cpu",
            *config,
            *flags,
        ]
        status = main(["finetune", *map(str, arguments)])
        return status, " ".join("".join(capsys.readouterr()).split())

    return run
