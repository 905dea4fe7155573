from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import numpy as np
import sphn

from tests.llm_server import ANSWER, stream_of
from tests.serve.serving import CHAT, PATIENCE_S


def converse(served, audio, query, answer=ANSWER):
    """A frame goes out only when the last has been answered, so one frame too few would hang."""
    writer, reader = sphn.OpusStreamWriter(24000), sphn.OpusStreamReader(24000)
    frames = np.pad(audio, (0, -len(audio) % 1920 + 750 * 1920)).reshape(-1, 1920)
    text, sounds = "", []
    with served.connect(f"{CHAT}?{urlencode(query)}") as socket:
        assert socket.recv(PATIENCE_S) == b"\x00"
        for frame in frames:
            socket.send(b"\x01" + writer.append_pcm(frame))
            while (message := socket.recv(PATIENCE_S))[0] == 2:
                text += message[1:].decode()
            assert message[0] == 1
            sounds.append(reader.append_bytes(message[1:]))
            if text.endswith(answer):
                break
    return text, sounds


def test_four_callers_get_a_frame_for_a_frame_in_their_own_roles(served, server, question):
    server.body = stream_of("Rice.")
    roles = [f"You are cook number {n} & <b>proud</b>." for n in range(4)]
    queries = [
        {"text_prompt": f"<system> {role} <system>", "voice_prompt": "NATF2.pt", "seed": -1}
        for role in roles
    ]
    with ThreadPoolExecutor(4) as pool:
        for text, sounds in pool.map(
            lambda query: converse(served, question, query, "Rice."), queries
        ):
            assert text.endswith("Rice.")
            assert {len(sound) for sound in sounds} == {1920}
            assert np.abs(sounds[:20]).max() < 0.001 < 0.05 < np.abs(sounds).max()
    prompts = {request["messages"][0]["content"] for request in server.requests}
    assert sorted([role for role in roles if role in p] for p in prompts) == [[r] for r in roles]
    assert served.metric("delegation_seconds_count") == 4
