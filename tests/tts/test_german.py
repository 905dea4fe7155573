"""The shipped German model, heard through Whisper."""

import numpy as np
import torch

import duplexlm
from duplexlm._audio import read_channels
from duplexlm.asr.whisper import Whisper
from duplexlm.cli.plan import SAMPLE
from tests.llm_server import stream_of
from training.german import wording

ANSWER = "Die Hauptstadt von Frankreich ist Paris."


def test_it_hears_leads_in_and_answers_in_german(server):
    server.body, question = stream_of(ANSWER), read_channels(SAMPLE.with_stem("sample-de"))[:, 0]
    frames = np.pad(question, (0, 130 * 1920 - len(question))).reshape(-1, 1920)
    with (
        duplexlm.load("mini-de", llm=server.url, llm_model="test", device="cpu") as model,
        model.conversation(llm_delay=1.5) as conversation,
    ):
        sounds, events = zip(*map(conversation.step, frames), strict=True)
    system, asked = (message["content"] for message in server.requests[-1]["messages"])
    assert "answer in German" in system and "Hauptstadt" in asked
    own = "".join(event.text for event in events if event.source == "model")
    assert any(phrase in own for phrase in wording.LEAD_INS + wording.FILLERS)
    start = next(n for n, event in enumerate(events) if event.source == "llm")
    heard = Whisper("base", "de", torch.device("cpu")).transcribe(np.concatenate(sounds[start:]))
    assert "Hauptstadt von Frankreich" in heard
