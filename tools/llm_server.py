"""An OpenAI-compatible server on this machine, so that two bots can ask the same LLM."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web

from duplexlm.jobs import Ask, Deliver, Job, Result, Submit

_ANSWER = "The capital of Australia is Canberra."
_FIRST_WORD_S, _NEXT_WORD_S = 0.2, 0.02


def quick_llm(job: Job, deliver: Deliver, answer: str = _ANSWER) -> Callable[[], object]:
    """Stands for a fast hosted model. Its answer is always the same."""

    async def write() -> None:
        for number, word in enumerate(answer.split()):
            await asyncio.sleep(_NEXT_WORD_S if number else _FIRST_WORD_S)
            deliver(Result(text=" " * bool(number) + word, done=False))
        deliver(Result())

    return asyncio.create_task(write()).cancel


def serve(submit: Submit, loop: asyncio.AbstractEventLoop) -> str:
    """Returns its URL. `loop` runs in another thread."""

    async def complete(request: web.Request) -> web.StreamResponse:
        results, response = asyncio.Queue[Result | None](), web.StreamResponse()
        response.content_type = "text/event-stream"

        def deliver(result: Result | None) -> None:
            loop.call_soon_threadsafe(results.put_nowait, result)

        cancel = submit(Ask((await request.json())["messages"]), deliver)
        try:
            await response.prepare(request)
            while (result := await results.get()) and not result.error:
                ending = "stop" if result.done else None
                choice = {"index": 0, "delta": {"content": result.text}, "finish_reason": ending}
                with suppress(ConnectionError):
                    await response.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
                if result.done:
                    return response
            raise RuntimeError(f"The LLM failed: {result and result.error}")
        finally:
            cancel()

    async def start() -> str:
        app = web.Application()
        app.router.add_post("/v1/chat/completions", complete)
        await (runner := web.AppRunner(app, handler_cancellation=True)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}/v1"

    return asyncio.run_coroutine_threadsafe(start(), loop).result()
