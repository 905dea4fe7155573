import json
from contextlib import contextmanager

import numpy as np
import openai
import pytest
import soxr
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

from duplexlm._wire import Format
from duplexlm.llm.story import STORY
from tests.llm_server import ANSWER, stream_of
from tests.serve.serving import REALTIME, Call, calling, serving, wait_for

WORDS, SOUND = "response.output_audio_transcript.delta", "response.output_audio.delta"
HEARD = "conversation.item.input_audio_transcription.completed"
STARTED = "input_audio_buffer.speech_started"
EVENT = TypeAdapter(RealtimeServerEvent)


@pytest.fixture
def sdk(served):
    @contextmanager
    def sdk(**session):
        """Every event must fit the SDK's own types, which it does not check by itself."""
        client = openai.OpenAI(api_key="unused", websocket_base_url=served.address("/v1"))
        with client.realtime.connect(model="mini") as socket:
            call = Call(lambda text: socket.send(json.loads(text)), socket.recv_bytes, REALTIME)
            call.open(type="realtime", **session)
            yield call
        for event in call.events:
            EVENT.validate_python(event)

    return sdk


def ask(call, text):
    content = [{"type": "input_text", "text": text}]
    call.send("conversation.item.create", item={"role": "user", "content": content})
    call.send("response.create")


def test_a_telephone_caller_is_answered_in_role(sdk, server, question):
    wire = {"format": {"type": "audio/pcmu"}}
    with sdk(instructions="You are a cook.", audio={"input": wire, "output": wire}) as call:
        call.say(soxr.resample(question, 24000, 8000), Format("audio/pcmu", 8000))
        done = call.until("response.done", "banks")["response"]
    kinds = [event["type"] for event in call.events]
    assert kinds[0] == "session.created"
    assert kinds.index(STARTED) < kinds.index("input_audio_buffer.committed") < kinds.index(SOUND)
    assert "money" in call.all(HEARD)[0]["transcript"]
    assert call.text(WORDS).endswith(ANSWER)
    assert (done["status"], done["output"][0]["content"][0]["transcript"][-5:]) == (
        "completed",
        "help.",
    )
    assert len(call.sound(SOUND)) == 640 * len(call.all(SOUND))
    assert Format("audio/pcmu", 8000).decode(call.sound(SOUND)).std() > 0.01
    assert "You are a cook." in server.requests[-1]["messages"][0]["content"]


def test_without_turn_detection_it_waits_to_be_asked(sdk, question):
    with sdk(audio={"input": {"turn_detection": None}}) as call:
        call.say(np.pad(question, (0, 48000)))
        call.send("input_audio_buffer.commit")
        assert "money" in call.until(HEARD)["transcript"]
        assert not call.all("response.created") and not call.all(STARTED)
        call.send("response.create")
        call.until(WORDS, "Rice")


def test_a_turn_that_is_deleted_before_its_response_never_reaches_the_llm(sdk, server, question):
    with sdk(audio={"input": {"turn_detection": None}}) as call:
        call.say(question)
        call.send("input_audio_buffer.commit")
        call.send("conversation.item.delete", item_id=call.until(HEARD, "money")["item_id"])
        ask(call, "Why?")
        call.until(WORDS, "Rice")
    assert [message["content"] for message in server.requests[-1]["messages"][1:]] == ["Why?"]


def test_the_client_runs_a_function(sdk, server):
    server.body = calling("weather", city="Oslo")
    with sdk(tools=[{"type": "function", "name": "weather", "description": "Looks."}]) as call:
        ask(call, "Is it raining in Oslo?")
        *_, item = call.until("response.done", "function_call")["response"]["output"]
        assert (item["name"], json.loads(item["arguments"])) == ("weather", {"city": "Oslo"})
        server.body = stream_of("It snows.")
        output = {"type": "function_call_output", "call_id": item["call_id"], "output": "snow"}
        call.send("conversation.item.create", item=output)
        call.send("response.create")
        call.until("response.done", "snows")
    assert server.requests[0]["tools"][0]["function"]["name"] == "weather"
    assert server.requests[-1]["messages"][-1]["content"] == "snow"
    assert not call.all("error")


def test_cancel_stops_and_truncate_forgets(sdk, server):
    server.body = stream_of("Alpha bravo charlie delta echo foxtrot golf hotel india juliet kilo.")
    with sdk() as call:
        ask(call, "Spell.")
        item = call.until(WORDS, "Alpha")["item_id"]
        kept_ms = 80 * len(call.all(SOUND))
        call.until(WORDS, "charlie")
        call.send("response.cancel")
        assert call.until("response.done")["response"]["status"] == "cancelled"
        call.send("conversation.item.truncate", item_id=item, content_index=0, audio_end_ms=kept_ms)
        call.until("conversation.item.truncated")
        call.send("response.cancel", event_id="again")
        assert call.until("error")["error"]["event_id"] == "again"
        ask(call, "Once more.")
        call.until(WORDS, "Alpha")
    assert "kilo" not in call.text(WORDS)
    assert [m["content"] for m in server.requests[-1]["messages"][1:]] == [
        "Spell.",
        "Alpha",
        "Once more.",
    ]


def test_only_speech_that_stops_the_model_flushes_playback(sdk, server, question, piper):
    server.body = stream_of(STORY)
    with sdk() as call:
        ask(call, "Tell a story.")
        call.until(WORDS, STORY.split()[3])
        call.say(np.pad(piper.render("Yeah.", 0).audio, (0, 36000)))
        call.send("input_audio_buffer.clear")
        call.until("input_audio_buffer.cleared")
        assert not call.all(STARTED) and not call.all("response.done")
        call.say(question)
        call.until(STARTED)
    assert call.all("response.done")[0]["response"]["status_details"]["reason"] == "turn_detected"


def test_a_failed_llm_fails_the_response_and_keeps_its_address(sdk, server):
    server.status, server.body = 400, "{}"
    with sdk(output_modalities=["text"]) as call:
        ask(call, "Why?")
        assert call.until("response.done")["response"]["status"] == "failed"
    assert call.text("response.output_text.delta") and not call.all(SOUND)
    assert server.url not in json.dumps(call.events)


def test_a_response_has_its_own_instructions_and_tools(sdk, server):
    server.body = stream_of("Hello.")
    with sdk(instructions="Be a cook.", tools=[{"type": "function", "name": "stir"}]) as call:
        call.send("response.create", response={"instructions": "Greet.", "tool_choice": "none"})
        call.until("response.done")
        ask(call, "Go on.")
        call.until("response.done")
    first, second = server.requests
    assert "Greet." in first["messages"][0]["content"] and not first.get("tools")
    assert "cook" not in json.dumps(first) and "Greet." not in json.dumps(first["messages"][1:])
    assert "Be a cook." in second["messages"][0]["content"] and "Greet." not in json.dumps(second)
    assert second["tools"][0]["function"]["name"] == "stir"


def test_the_llm_sees_items_deleted_and_inserted_without_a_wait(sdk, server):
    said = {"a": "user", "b": "assistant", "c": "user", "d": "user", "e": "system"}
    with sdk() as call:
        for id, role in said.items():
            content = [
                {"type": f"{'out' if role == 'assistant' else 'in'}put_text", "text": id * 3}
            ]
            call.send("conversation.item.create", item={"id": id, "role": role, "content": content})
        for id in "ace":
            call.send("conversation.item.delete", item_id=id)
        item = {"id": "f", "role": "user", "content": [{"type": "input_text", "text": "fff"}]}
        call.send("conversation.item.create", item=item, previous_item_id="root")
        call.send("response.create")
        call.until(WORDS)
        call.send("conversation.item.delete", item_id="a")
        assert call.until("error")["error"]["code"] == "item_delete_invalid_item_id"
    assert [event["item_id"] for event in call.all("conversation.item.deleted")] == list("ace")
    system, *messages = (message["content"] for message in server.requests[-1]["messages"])
    assert messages == ["fff", "bbb", "ddd"] and "eee" not in system


def test_speed_is_a_multiple_of_the_operators_within_what_the_voice_can_do(model):
    with serving(model, options={"speed": 1.5}) as served, served.call(REALTIME) as call:
        conversation = served.scheduler._calls[0].steering.conversation
        for asked, expected in [(0.25, 0.5), (1, 1.5), (1.5, 2)]:
            session = call.open(audio={"output": {"speed": asked, "voice": "marin"}})["session"]
            assert session["audio"]["output"]["speed"] == asked
            wait_for(lambda: conversation.speed == expected)  # noqa: B023


def test_the_voice_field_picks_one_of_its_own_and_passes_over_openais(model):
    with serving(model) as served, served.call(REALTIME) as call:
        conversation = served.scheduler._calls[0].steering.conversation
        for asked, expected in [("alloy", "female"), ("male", "male"), ("marin", "male")]:
            session = call.open(audio={"output": {"voice": asked}})["session"]
            assert session["audio"]["output"]["voice"] == expected
            wait_for(lambda: conversation.voice == expected)  # noqa: B023
