"""Pipecat's and LiveKit's own Realtime clients: a greeting, a barge-in, a tool and a hang-up."""

import asyncio
import json
import logging

import pytest

from duplexlm._wire import Format
from duplexlm.llm.story import STORY
from tests.serve.serving import PATIENCE_S, REALTIME, Answers, calling

ROLE = "You take bookings. " + "We open at nine. " * 1200
FIRST_WORDS, LAST_WORDS = (" ".join(words) for words in (STORY.split()[:3], STORY.split()[-4:]))


@pytest.fixture
def llm(server):
    call = calling("price", id="chatcmpl-tool-" + "0123456789abcdef" * 2, dish="soup")
    server.body = Answers(server, {"tool": "Two pounds.", "money": call, "": STORY})
    yield server
    system, *_, asked, result = server.requests[-1]["messages"]
    assert ROLE.strip() in system["content"] and asked["tool_calls"][0]["id"] in call
    assert "2 GBP" in result["content"]
    assert LAST_WORDS not in json.dumps(server.requests[-1])


async def until(condition):
    async with asyncio.timeout(PATIENCE_S):
        while not condition():
            await asyncio.sleep(0.02)


def test_pipecat(served, llm, question):
    from pipecat.adapters.schemas.function_schema import FunctionSchema
    from pipecat.adapters.schemas.tools_schema import ToolsSchema
    from pipecat.frames import frames
    from pipecat.pipeline.pipeline import Pipeline
    from pipecat.pipeline.worker import PipelineWorker
    from pipecat.processors.aggregators.llm_context import LLMContext
    from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair
    from pipecat.processors.frame_processor import FrameProcessor
    from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService as Service
    from pipecat.workers.runner import WorkerRunner

    seen, dishes = {}, []

    class Tap(FrameProcessor):
        async def process_frame(self, frame, direction):
            await super().process_frame(frame, direction)
            seen[frame.id] = frame
            await self.push_frame(frame, direction)

    def all_of(kind):
        return [frame for frame in seen.values() if isinstance(frame, kind)]

    def text(kind=frames.TTSTextFrame):
        return "".join(frame.text for frame in all_of(kind))

    async def price(call):
        dishes.append(call.arguments["dish"])
        await call.result_callback({"price": "2 GBP"})

    async def talk():
        settings = Service.Settings(system_instruction=ROLE)
        service = Service(api_key="unused", base_url=served.address(REALTIME), settings=settings)
        service.register_function("price", price)
        tools = ToolsSchema([FunctionSchema("price", "", {"dish": {"type": "string"}}, ["dish"])])
        pair = LLMContextAggregatorPair(LLMContext([{"role": "user", "content": "Hi."}], tools))
        task = PipelineWorker(Pipeline([pair.user(), Tap(), service, Tap(), pair.assistant()]))
        await (runner := WorkerRunner(handle_sigint=False)).add_workers(task)
        running = asyncio.create_task(runner.run())
        await task.queue_frame(frames.LLMRunFrame())
        await until(lambda: FIRST_WORDS in text())
        await task.queue_frame(frames.InputAudioRawFrame(Format().encode(question), 24000, 1))
        await until(lambda: "pounds." in text())
        await task.queue_frame(frames.EndFrame())
        await running

    asyncio.run(talk())
    assert "money" in text(frames.TranscriptionFrame) and dishes == ["soup"]
    assert all_of(frames.InterruptionFrame) and not all_of(frames.ErrorFrame)
    assert any(any(frame.audio) for frame in all_of(frames.TTSAudioRawFrame))


def test_livekit(served, llm, question, caplog):
    import aiohttp
    from livekit import rtc
    from livekit.agents import Agent, AgentSession, function_tool
    from livekit.agents.voice import io
    from livekit.plugins.openai.realtime import RealtimeModel

    dishes, events, spoken = [], [], asyncio.Queue()

    class Microphone(io.AudioInput):
        async def __anext__(self):
            return await spoken.get()

    class Speaker(io.AudioOutput):
        """It plays all that it is given at once."""

        played_s, is_playing = 0, False

        async def capture_frame(self, frame):
            await super().capture_frame(frame)
            if not self.is_playing:
                self.played_s, self.is_playing = 0, True
                self.on_playback_started(created_at=0)
            self.played_s += frame.duration

        def flush(self, interrupted=False):
            super().flush()
            if self.is_playing:
                self.is_playing = False
                self.on_playback_finished(playback_position=self.played_s, interrupted=interrupted)

        def clear_buffer(self):
            self.flush(interrupted=True)

    @function_tool
    async def price(dish: str) -> str:
        """What a dish costs."""
        dishes.append(dish)
        return "2 GBP"

    def text():
        return "".join(e["delta"] for e in events if e["type"].endswith("audio_transcript.delta"))

    def history():
        return [item.text_content for item in session.history.items if item.type == "message"]

    async def talk(http):
        nonlocal session
        model = RealtimeModel(base_url=f"{served.url}/v1", api_key="unused", http_session=http)
        # Its own detectors are left out. Some of them would call LiveKit's cloud.
        turns = {"turn_detection": "realtime_llm", "interruption": {"mode": "vad"}}
        session = AgentSession(llm=model, vad=None, turn_handling=turns, aec_warmup_duration=None)
        session.input.audio = Microphone(label="test")
        session.output.audio = Speaker(label="test", capabilities=io.AudioOutputCapabilities(False))
        await session.start(agent := Agent(instructions=ROLE, tools=[price]), record=False)
        agent.realtime_llm_session.on("openai_server_event_received", events.append)
        session.generate_reply(instructions="Greet the caller.")
        await until(lambda: FIRST_WORDS in text())
        spoken.put_nowait(rtc.AudioFrame(Format().encode(question), 24000, 1, len(question)))
        await until(lambda: "pounds." in history()[-1] if history() else False)
        shorter = agent.chat_ctx.copy()
        shorter.items = [item for item in shorter.items if FIRST_WORDS not in str(item)]
        await agent.update_chat_ctx(shorter)
        asked = len(llm.requests)
        session.generate_reply(user_input="And with no money at all?")
        await until(lambda: len(dishes) == 2 and len(llm.requests) == asked + 2)
        await session.aclose()

    async def main():
        async with aiohttp.ClientSession() as http:
            await talk(http)

    session = None
    asyncio.run(main())
    greeting, last = llm.requests[0]["messages"], llm.requests[-1]["messages"]
    assert "Greet the caller." in greeting[0]["content"] and "Greet" not in json.dumps(last)
    assert FIRST_WORDS not in json.dumps(last) and "Two pounds." in json.dumps(last)
    assert any("money" in words for words in history()[:-1]) and dishes == ["soup"] * 2
    assert any(e["type"] == "response.done" and "turn_detected" in str(e) for e in events)
    assert not [r for r in caplog.records if r.levelno >= logging.ERROR]
