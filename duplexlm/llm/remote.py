"""An OpenAI-compatible chat completions server, through the official SDK."""

import os
import re
import uuid
from collections import defaultdict
from typing import Any

import openai
from openai.types.chat import ChatCompletionChunk

from duplexlm._errors import DuplexError, gist
from duplexlm.jobs import Ask, Call, Result
from duplexlm.llm.providers import Results

_CONNECT_S = 5
_DETAIL_LETTERS = 200
_REMEDIES = {
    401: "Check OPENAI_API_KEY.",
    403: "Check what OPENAI_API_KEY is allowed to use.",
    404: "Check the URL and --llm-model.",
    429: "Wait, or raise the account's limits.",
}


class RemoteLLM:
    def __init__(self, url: str, model: str | None) -> None:
        self._name = re.sub(r"//[^/]*@", "//", url.rstrip("/"))
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise DuplexError("OPENAI_API_KEY holds characters that no key has. Set it again.")
        try:
            # A retry would only make the user wait longer for the apology.
            self._client = openai.AsyncOpenAI(
                base_url=url,
                api_key=self._key or "unused",
                max_retries=0,
                timeout=openai.Timeout(None, connect=_CONNECT_S),
            )
        except Exception as error:  # Its HTTP library's own errors come through.
            raise DuplexError(f"{self._name}: not a usable URL ({gist(error)}).") from error
        self._create = self._client.chat.completions.create  # The SDK imports it on first use.
        self._options: dict[str, Any] = {
            "model": model or openai.omit,
            "extra_headers": {} if self._key else {"Authorization": openai.omit},
        }

    async def __call__(self, job: Ask) -> Results:
        request: dict[str, Any] = {"messages": job.messages, "tools": job.tools or openai.omit}
        reply = _Reply()
        try:
            async with await self._create(stream=True, **self._options, **request) as chunks:
                async for chunk in chunks:
                    if (text := reply.add(chunk)) is not None:
                        yield Result(text=text, done=False)
            calls = reply.finish()
        except Exception as error:  # A server that breaks the protocol can cause any error at all.
            raise DuplexError(self._explain(error)) from None  # The original may quote the key.
        yield Result(calls=calls)

    async def close(self) -> None:
        await self._client.close()

    def _explain(self, error: Exception) -> str:
        cause, remedy = gist(error), "Check the server."
        if isinstance(error, openai.APIStatusError):
            detail = error.body.get("message") if isinstance(error.body, dict) else None
            cause = f"HTTP {error.status_code} {detail or error.body or ''}"
            remedy = _REMEDIES.get(error.status_code, "Check the server and --llm-model.")
        elif isinstance(error, _Refusal):
            cause, remedy = f"it refused: {error}", "Ask in another way."
        cause = " ".join((cause.replace(self._key, "<key>") if self._key else cause).split())
        return f"{self._name}: the LLM did not answer ({cause[:_DETAIL_LETTERS]}). {remedy}"


class _Refusal(Exception):
    pass


class _Reply:
    def __init__(self) -> None:
        self._calls: dict[object, dict[str, str]] = defaultdict(lambda: defaultdict(str))
        self._refusal, self._ending, self._streamed = "", "", False

    def add(self, chunk: ChatCompletionChunk) -> str | None:
        """The chunk's text; or None if it shows no progress, as a keep-alive does not."""
        self._streamed = True
        if not chunk.choices:
            return None
        self._ending = chunk.choices[0].finish_reason or self._ending
        if not (delta := chunk.choices[0].delta):
            return None
        self._refusal += delta.refusal or ""
        for part in delta.tool_calls or ():
            call = self._calls[part.id if part.index is None else part.index]
            call["id"] = part.id or call["id"]
            if part.function:
                call["name"] = part.function.name or call["name"]
                call["arguments"] += part.function.arguments or ""
        reasons = any((delta.model_extra or {}).values())
        return delta.content or ("" if reasons or delta.tool_calls else None)

    def finish(self) -> tuple[Call, ...]:
        if self._refusal or self._ending == "content_filter":
            raise _Refusal(self._refusal or "its content filter stopped the answer")
        if not self._streamed:
            raise ValueError("its reply was empty, or not a stream of server-sent events")
        if not self._ending:
            raise ValueError("the stream broke off")
        return tuple(
            Call(c["id"] or f"call_{uuid.uuid4().hex[:9]}", c["name"], c["arguments"] or "{}")
            for c in self._calls.values()
        )
