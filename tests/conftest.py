import logging
import os

import numpy as np
import pytest
import torch

import duplexlm
from duplexlm._audio import read_channels
from duplexlm.cli.plan import SAMPLE
from duplexlm.model.source import locate
from duplexlm.tts.piper import Piper
from tests.llm_server import LLMServer

# Each of the two workers loads a model once at most, and keeps to one core.
_WITH_THE_MODEL = {"cli", "dialogue", "serve", "tests"}
_MODEL_FIXTURES = {"model", "piper_model"}
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        needs_it = item.path.parent.name in _WITH_THE_MODEL or _MODEL_FIXTURES & {
            *item.fixturenames
        }
        item.add_marker(pytest.mark.xdist_group(str(not needs_it)))


@pytest.fixture(autouse=True)
def logs_reach_pytest():
    """The command line takes the package's log for itself."""
    logger = logging.getLogger("duplexlm")
    logger.handlers, logger.propagate = [], True


@pytest.fixture(scope="session")
def question():
    """Real speech at 24 kHz: "What to eat if you have no money?"."""
    return read_channels(SAMPLE)[:, 0]


@pytest.fixture(scope="session")
def piper():
    return Piper()


@pytest.fixture(scope="session")
def tokenizer():
    from sentencepiece import SentencePieceProcessor

    return SentencePieceProcessor(model_file=str(locate("mini") / "tokenizer.model"))


@pytest.fixture(scope="session")
def running_server():
    with LLMServer() as server:
        yield server


@pytest.fixture
def server(running_server):
    running_server.reset()
    return running_server


@pytest.fixture(scope="session")
def model(running_server):
    """The shipped model, with a local stand-in server as its LLM."""
    with duplexlm.load(llm=running_server.url, llm_model="test", device="cpu") as loaded:
        yield loaded


@pytest.fixture(scope="session")
def piper_model():
    with duplexlm.load(voice="piper", llm="story", device="cpu") as loaded:
        yield loaded


@pytest.fixture
def shared_model(model, piper_model, server, monkeypatch):
    """Commands get the models that are loaded already."""
    monkeypatch.setattr(
        "duplexlm.load", lambda *_, voice, **__: piper_model if voice == "piper" else model
    )
    for each in (model, piper_model):
        monkeypatch.setattr(each, "close", lambda: None)
        monkeypatch.setattr(each._backend, "stages", dict(each._backend.stages))


@pytest.fixture
def play(model):
    def play(*parts, **options):
        """Parts are audio, or seconds of silence. Returns the model's audio and its events."""
        audio = np.concatenate(
            [np.zeros(int(p * 24_000), np.float32) if np.isscalar(p) else p for p in parts]
        )
        frames = np.pad(audio, (0, -len(audio) % 1920)).reshape(-1, 1920)
        with model.conversation(**{"llm_delay": 0.5} | options) as conversation:
            sounds, events = zip(*map(conversation.step, frames), strict=True)
        return np.concatenate(sounds), events

    return play
