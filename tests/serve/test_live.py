import json

import numpy as np
import openai
import soxr
from openai.types.live import ServerEvent
from pydantic import TypeAdapter

from duplexlm._wire import Format
from tests.serve.serving import LIVE, Call, wait_for

WORDS, SOUND = "session.output_transcript.delta", "session.output_audio.delta"


def test_the_sdk_answers_a_delegation(served, server, question):
    client = openai.OpenAI(api_key="unused", websocket_base_url=served.address("/v1"))
    wire = Format("audio/pcm", 16000)
    with client.live.connect() as socket:
        call = Call(lambda text: socket.send(json.loads(text)), socket.recv_bytes, LIVE)
        call.open(model="mini", audio={"format": vars(wire)}, delegation={"type": "client"})
        call.say(soxr.resample(question, 24000, 16000), wire)
        id = call.until("session.delegation.created")["delegation"]["id"]
        call.send("session.commentary.append", content="Try lentil soup.", delegation_id=id)
        call.until(WORDS, "soup")
        call.send("session.close")
        seconds = call.until("session.closed")["usage"]["seconds"]
    TypeAdapter(list[ServerEvent]).validate_python(call.events)
    assert "money" in call.text("session.input_transcript.delta")
    assert call.text(WORDS).endswith("Try lentil soup.") and not server.requests
    audio = wire.decode(call.sound(SOUND))
    assert abs(len(audio) / 16000 - seconds) < 0.5 and not audio[:16000].any() and audio.any()


def test_the_llm_answers_for_a_client_that_does_not(served, server, question):
    history = [{"role": "user", "content": [{"text": "I am Ada."}]}]
    with served.call(LIVE, instructions="Be brief.", input=history) as call:
        call.send("session.thinking.append", content="The shop is shut.")
        call.say(question)
        call.until(WORDS, "Rice")
    system, user = (message["content"] for message in server.requests[-1]["messages"])
    assert "Be brief.\nThe shop is shut." in system and user.startswith("I am Ada.")


def test_a_muted_caller_is_not_heard_and_can_be_spoken_to(served, question):
    with served.call(f"{LIVE}?events=1") as call:
        call.send("session.input_audio.mute")
        call.say(np.pad(question, (0, 24000)))
        call.send("session.commentary.append", content="Welcome.")
        call.until(WORDS, "Welcome")
    assert len(call.all("duplexlm.event")) > 40
    assert not any(event["user_is_speaking"] for event in call.all("duplexlm.event"))


def test_patience_rate_and_voice_can_be_changed_in_a_call(served):
    with served.call(LIVE, speech_eagerness="low") as call:
        assert call.all("session.started")[0]["session"]["duplexlm"] == {
            "patience": 0.85,
            "rate": 1,
            "voice": "female",
            "voices": ["female", "male"],
        }
        own = {"patience": 0.25, "rate": 1.5, "voice": "male"}
        call.send("session.update", session={"duplexlm": own})
        assert call.until("session.updated")["session"]["duplexlm"].items() > own.items()
        steering = served.scheduler._calls[0].steering
        wait_for(lambda: (steering._policy.patience, steering.conversation.speed) == (0.25, 1.5))
        wait_for(lambda: steering.conversation.voice == "male")


def test_a_rate_that_the_user_asked_for_aloud_outlasts_an_update(served):
    with served.call(LIVE) as call:
        steering = served.scheduler._calls[0].steering
        call.say(np.zeros(3840, np.float32))
        call.until(SOUND)
        steering.conversation.speed = 0.8
        call.say(np.zeros(3840, np.float32))
        assert call.until("session.updated")["session"]["duplexlm"]["rate"] == 0.8
        call.send("session.update", session={"duplexlm": {"patience": 0.25}})
        wait_for(lambda: steering._policy.patience == 0.25)
    assert steering.conversation.speed == 0.8
    TypeAdapter(list[ServerEvent]).validate_python(call.events)
