"""A live conversation, driven from code."""

import asyncio
import json
from dataclasses import asdict

import numpy as np
import pytest

import duplexlm
from tests.llm_server import ANSWER, chunk, stream_of

STORY = "Long ago a baker lived by the sea. Every morning she walked to the harbour with her bread."


def frames(audio, seconds):
    return np.pad(audio, (0, -len(audio) % 1920 + round(seconds / 0.08) * 1920)).reshape(-1, 1920)


def hear(conversation, seconds, audio=()):
    return [conversation.step(frame)[1] for frame in frames(np.float32(audio), seconds)]


def said(events, source):
    return "".join(event.text for event in events if event.source == source).strip()


def test_say_stop_and_history(model):
    with model.conversation(llm_delay=0.5) as conversation:
        conversation.say(STORY)
        events = hear(conversation, 1.6)
        conversation.stop()
        after = hear(conversation, 4)
    heard = said(events, "say")
    assert heard.startswith("Long ago")
    assert not any(event.text for event in after)
    assert conversation.history == [{"role": "assistant", "content": heard}]
    assert after[0].interruption == {"heard": heard, "unheard": STORY.removeprefix(heard).strip()}


def test_new_instructions_hold_from_the_next_request(model, question, server):
    with model.conversation(instructions="You are a chef.", llm_delay=0) as conversation:
        hear(conversation, 7, question)
        conversation.instructions = "You are a banker."
        hear(conversation, 3, question)
    first, last = (server.requests[n]["messages"] for n in (0, -1))
    assert first[0]["content"].startswith("You are a chef.")
    assert last[0]["content"].startswith("You are a banker.")
    assert last[2] == {"role": "assistant", "content": ANSWER}


def test_an_async_tool_runs_on_the_callers_loop_while_speech_goes_on(model, question, server):
    call = {"index": 0, "id": "a", "function": {"name": "price", "arguments": '{"item": "rice"}'}}
    server.body, loops = chunk("tool_calls", tool_calls=[call]), []

    async def price(item: str) -> str:
        loops.append(asyncio.get_running_loop())
        server.body = stream_of("It costs two euros.")
        return f"{item}: 2 euros"

    async def talk():
        loops.append(asyncio.get_running_loop())
        with model.conversation(tools=[price], llm_delay=2) as conversation:
            return [(await conversation.astep(frame))[1] for frame in frames(question, 11)]

    events = asyncio.run(talk())
    started, finished = (n for n, event in enumerate(events) if event.tool_calls)
    assert loops[0] is loops[1]
    assert said(events[started:finished], "model")
    assert server.requests[-1]["messages"][-1]["content"] == "rice: 2 euros"
    assert said(events, "llm") == "It costs two euros."
    assert json.loads(json.dumps(asdict(events[started])))["tool_calls"][0]["name"] == "price"


def test_one_async_function_replaces_the_back_end_and_a_crash_is_survived(question):
    asked = []

    async def back_end(messages):
        asked.append(messages[-1]["content"])
        yield "Try "
        yield "**soup**."

    with duplexlm.load(llm=back_end) as model, model.conversation(llm_delay=0) as conversation:
        model._services.worker._process.kill()
        events = hear(conversation, 5, question)
    assert said(events, "llm") == "Try soup."
    assert ["money" in text for text in asked] == [True]
    assert ["crashed" in event.error for event in events if event.error] == [True]


def test_a_plain_function_is_no_back_end():
    with pytest.raises(duplexlm.DuplexError, match="async def"):
        duplexlm.load(llm=lambda messages: "Hi")
