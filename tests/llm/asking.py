import asyncio
from dataclasses import replace

from duplexlm.jobs import Ask
from duplexlm.llm.providers import answer
from duplexlm.llm.remote import RemoteLLM

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def ask(url, model=None, messages=QUESTION, tools=(), options=None, reasoning="marked"):
    """The last result, with all the text that would be spoken."""

    async def run():
        llm, results = RemoteLLM(url, model, options), []
        last = await answer(llm, Ask(messages, tools), results.append, reasoning)
        await llm.close()
        return replace(last, text="".join(result.text for result in [*results, last]).strip())

    return asyncio.run(run())
