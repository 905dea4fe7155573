"""An OpenAI-compatible chat completions server, through the official SDK."""

import asyncio
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import openai
from openai.types.chat import ChatCompletionChunk
from openai.types.chat.chat_completion_chunk import ChoiceDeltaToolCall

from duplexlm._errors import DuplexError, gist
from duplexlm.jobs import Ask, Call, Result
from duplexlm.llm.prompt import alternating, with_properties
from duplexlm.llm.providers import Results
from duplexlm.llm.tools import call_id

_CONNECT_S = 5
_RETRY_AFTER_S, _LONGEST_RETRY_AFTER_S = 0.25, 2  # Past that, an apology is better than the wait.
_DETAIL_LETTERS = 200
_OWN_FIELDS = {"messages", "stream", "tools"}
# DeepSeek, OpenRouter and Gemini refuse a tool's result unless these come back with the call.
_ECHOED_FIELDS = ("reasoning_content", "reasoning_details", "extra_content")
_REMEDIES = {
    401: "Check OPENAI_API_KEY.",
    403: "Check what OPENAI_API_KEY is allowed to use.",
    404: "Check --llm-model and the URL, which often ends in /v1.",
    429: "Wait, or raise the account's limits.",
}


class RemoteLLM:
    def __init__(
        self, url: str, model: str | None, options: Mapping[str, object] | None = None
    ) -> None:
        if taken := _OWN_FIELDS.intersection(options or ()):
            raise DuplexError(f"--llm-options: duplexlm sets `{min(taken)}` itself. Leave it out.")
        self._name = re.sub(r"//[^/]*@", "//", url.rstrip("/"))
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise DuplexError("OPENAI_API_KEY holds characters that no key has. Set it again.")
        try:
            # The SDK's own retries may wait a minute, and miss an error inside the stream.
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
            "extra_body": dict(options or {}),
            "extra_headers": {} if self._key else {"Authorization": openai.omit},
        }

    async def __call__(self, job: Ask) -> Results:
        tools = list(map(with_properties, job.tools)) or openai.omit
        request: dict[str, Any] = {"messages": alternating(job.messages), "tools": tools}
        for may_retry in (True, False):
            reply = _Reply()
            try:
                async with await self._create(stream=True, **self._options, **request) as chunks:
                    async for chunk in chunks:
                        if (text := reply.add(chunk)) is not None:
                            may_retry = False
                            yield Result(text=text, done=False)
                calls = reply.finish()
                break
            except Exception as error:  # A server that breaks the protocol can cause any error.
                if not may_retry or (pause := _retry_after(error)) is None:
                    raise DuplexError(self._explain(error)) from None  # It may quote the key.
                await asyncio.sleep(pause)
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


def _retry_after(error: Exception) -> float | None:
    """Seconds, if it is worth another try. Gateways send their status inside the stream."""
    if not isinstance(error, openai.APIError):
        return None
    if not re.fullmatch(r"429|5\d\d", str(getattr(error, "status_code", error.code))):
        return None
    headers = error.response.headers if isinstance(error, openai.APIStatusError) else {}
    asked = headers.get("retry-after", "")
    seconds = float(asked) if re.fullmatch(r"\d+(\.\d+)?", asked) else _RETRY_AFTER_S
    return seconds if seconds <= _LONGEST_RETRY_AFTER_S else None


@dataclass
class _PartialCall:
    index: int | None
    id: str = ""
    name: str = ""
    arguments: str = ""
    fields: dict[str, Any] = field(default_factory=dict)


class _Refusal(Exception):
    pass


class _Reply:
    def __init__(self) -> None:
        self._calls: list[_PartialCall] = []
        self._fields: dict[str, Any] = {}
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
            self._add_to_call(part)
        _gather(self._fields, delta.model_extra)
        reasons = any((delta.model_extra or {}).values())
        return delta.content or ("" if reasons or delta.tool_calls else None)

    def _add_to_call(self, part: ChoiceDeltaToolCall) -> None:
        """Some servers give several calls one index, or none."""
        name = part.function.name if part.function else None
        call = next((each for each in reversed(self._calls) if each.index == part.index), None)
        if call and call.name and name and (part.id != call.id if part.id else part.index is None):
            call = None
        if not call:
            self._calls.append(call := _PartialCall(part.index))
        call.id, call.name = part.id or call.id, name or call.name
        call.arguments += (part.function and part.function.arguments) or ""
        _gather(call.fields, part.model_extra)

    def finish(self) -> tuple[Call, ...]:
        if self._refusal or self._ending == "content_filter":
            raise _Refusal(self._refusal or "its content filter stopped the answer")
        if not self._streamed:
            raise ValueError("its reply was empty, or not a stream of server-sent events")
        if not self._ending:
            raise ValueError("the stream broke off")
        return tuple(
            Call(c.id or call_id(), c.name, c.arguments or "{}", c.fields, self._fields)
            for c in self._calls
        )


def _gather(fields: dict[str, Any], extra: dict[str, Any] | None) -> None:
    """Text and lists come in pieces."""
    for name in _ECHOED_FIELDS:
        if (piece := (extra or {}).get(name)) is not None:
            goes_on = name in fields and isinstance(piece, str | list)
            fields[name] = fields[name] + piece if goes_on else piece
