"""`/twilio`: the webhook for an incoming call, and the Media Stream that it asks for."""

import itertools
import json
import logging
import re
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, urlsplit

from pydantic import BaseModel, Field
from starlette.datastructures import ImmutableMultiDict
from starlette.requests import HTTPConnection
from twilio import request_validator as signing
from twilio.twiml.voice_response import VoiceResponse

from duplexlm._clock import ticks
from duplexlm._language import fixed_phrase
from duplexlm._wire import Format, RawReader, RawWriter
from duplexlm.serve.config import (
    COMMAND_COST,
    MALFORMED,
    NORMAL,
    Hangup,
    Rejected,
    TelephoneConfig,
)
from duplexlm.serve.connection import Connection
from duplexlm.serve.json_events import Append, Name, checked, encoded, parsed
from duplexlm.serve.scheduler import Tick

_log = logging.getLogger(__name__)
_MULAW = Format("audio/pcmu", 8000)
_KEYS_ARE_OVER = ticks(2)
_LONGEST_HOLD = ticks(120)  # of silence, after "one moment, please"
_LAST_MARK_IS_LOST = ticks(5)
_MOST_KEYS = 64
_LAST_MARK = "end"
_END_CALL: dict[str, Any] = {
    "type": "function",
    "function": {
        "name": "end_call",
        "description": "Hang up. Call this once the caller has said goodbye or needs nothing more.",
        "parameters": {"type": "object", "properties": {}},
    },
}


def is_signed(request: HTTPConnection, body: bytes, telephone: TelephoneConfig) -> bool:
    """Twilio signs the address that it was given, which a proxy hides from the request."""
    if request.scope["type"] == "websocket":
        urls = [telephone.stream_url, f"{telephone.stream_url}/"]  # It may add the slash.
    else:
        urls = [urlsplit(telephone.url)._replace(query=request.url.query).geturl()]
    signature = request.headers.get(signing.SIGNATURE_HEADER, "")
    method = signing.get_signature_algorithm(request.headers.get(signing.SIGNATURE_SETTINGS_HEADER))
    validator = signing.RequestValidator(telephone.auth_token)
    return any(validator.validate(url, _form(body), signature, method) for url in urls)


def twiml(body: bytes, telephone: TelephoneConfig, is_busy: bool) -> str:
    """What Twilio is to do with the call. It goes on to the hang-up when the stream closes."""
    response = VoiceResponse()
    if is_busy:
        response.reject(reason="busy")
    else:
        form = _form(body)
        is_outgoing = form.get("Direction", "").startswith("outbound")
        stream = response.connect().stream(url=telephone.stream_url)
        stream.parameter(name="caller", value=_number(form.get("To" if is_outgoing else "From")))
        response.hangup()
    return str(response)


class _MediaFormat(BaseModel):
    encoding: Literal["audio/x-mulaw"] = "audio/x-mulaw"
    sampleRate: Literal[8000] = 8000
    channels: Literal[1] = 1


class _Start(BaseModel):
    streamSid: Annotated[Name, Field(min_length=1)]
    callSid: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]  # It names files.
    mediaFormat: _MediaFormat = _MediaFormat()
    customParameters: dict[str, Any] = {}


class _Media(BaseModel):
    track: Name = "inbound"
    payload: str = ""


class _Key(BaseModel):
    digit: Annotated[str, Field(pattern=r"^[0-9A-Da-d*#]$")]


class _Mark(BaseModel):
    name: Name


class _TwilioEvent(BaseModel):
    event: Name
    start: _Start | None = None
    media: _Media | None = None
    dtmf: _Key | None = None
    mark: _Mark | None = None


class TwilioConnection(Connection):
    """Its times are counted in ticks, so they are those of the audio."""

    fills_gaps = True

    async def start(self) -> None:
        assert self.config.telephone
        self._telephone, self._stream = self.config.telephone, ""
        self._reader, self._writer = RawReader(_MULAW), RawWriter(_MULAW)
        self._marks = map(str, itertools.count(1))
        self._unplayed: dict[str, list[str]] = {}  # words, by the mark that follows them
        self._keys: list[str] = []
        self._quiet, self._has_asked, self._is_ending = 0, False, False
        self._since_last_mark: int | None = None

    async def receive(self, message: str | bytes) -> None:
        try:
            event = checked(_TwilioEvent, parsed(message))
            if event.event == "stop" or (event.mark and event.mark.name == _LAST_MARK):
                raise Hangup(NORMAL)
            if not self._stream:
                return await self._begin(event.start) if event.start else None
            if event.media and event.media.track == "inbound":
                self.hear(self._reader.frames(Append(type="", audio=event.media.payload).decoded()))
        except Rejected as why:
            raise Hangup(MALFORMED, "invalid_message", str(why)) from why
        if event.mark:
            self._unplayed.pop(event.mark.name, None)
        if key := event.dtmf:
            self.spend(COMMAND_COST)
            stop = None if self._keys else lambda steering: steering.conversation.stop()
            self.steer(stop, then=lambda: self._press(key.digit))

    def play(self, tick: Tick) -> None:
        event, audio = tick.event, self._writer.encode(tick.audio)
        if event.interruption:
            self._clear()
        elif event.action != "silence":  # Sending no silence lets Twilio's buffer run empty.
            self._emit("media", media={"payload": encoded(audio)})
        if event.text and event.action == "speak":
            self._unplayed[name := next(self._marks)] = event.text.split()
            self._emit("mark", mark={"name": name})
        if any(c["name"] == "end_call" and c["state"] == "started" for c in event.tool_calls):
            self._is_ending = self._telephone.offers_end_call
        is_heard = tick.hearing.user_is_speaking or tick.hearing.words_are_coming
        self._quiet = 0 if is_heard or event.action == "speak" else self._quiet + 1
        self._has_asked &= not event.user_text
        if self._keys and (self._quiet >= _KEYS_ARE_OVER or event.delegate):
            self._pass_keys_on()
        elif self._is_ending and event.action != "speak":
            self._end_once_played()
        elif not self._keys:
            self._break_silence()

    def send_notice(self, notice: dict[str, Any]) -> None:
        """Twilio counts any message that it does not know as an error."""

    def explain(self, why: Hangup) -> None:
        if why.code:
            _log.warning("A telephone call was ended. %s", why)

    async def _begin(self, start: _Start) -> None:
        caller, self._stream = _number(start.customParameters.get("caller")), start.streamSid
        await self.join(name=start.callSid, caller=caller)
        if caller:
            role = self.config.options.get("instructions") or ""
            text = f"{role}\nThe caller's telephone number is {caller}."
            self.steer(lambda steering: steering.instruct(text))
        if self._telephone.offers_end_call:
            self.steer(lambda steering: steering.offer([_END_CALL], _end_call, fills_waits=True))

    def _clear(self) -> None:
        """Twilio drops what it has not played, so the LLM must not think that it was said."""
        self._emit("clear")
        unheard = [word for words in self._unplayed.values() for word in words]
        self._unplayed, self._is_ending = {}, False
        self.steer(lambda steering: steering.forget(unheard))

    def _press(self, key: str) -> None:
        self._keys.append(key.upper())
        self._quiet, self._has_asked, self._is_ending = 0, False, False
        if key == "#" or len(self._keys) == _MOST_KEYS:
            self._pass_keys_on()

    def _pass_keys_on(self) -> None:
        keys, self._keys, self._quiet = " ".join(self._keys), [], 0
        text = self.keep(f"(Pressed on the keypad: {keys})")
        self.steer(lambda steering: steering.interject(text))
        if self.record:
            self.record.note("Keys", keys)

    def _break_silence(self) -> None:
        assert self.call
        steering, longest = self.call.steering, ticks(self._telephone.silence_s)
        if steering.conversation.listening == "hold":
            longest = longest and max(longest, _LONGEST_HOLD)
        if not longest or self._quiet < longest:
            return
        is_over, self._has_asked, self._quiet = self._has_asked, True, 0
        words = fixed_phrase("hanging_up" if is_over else "still_there", steering.language)
        self.steer(
            lambda steering: steering.conversation.say(words),
            then=lambda: setattr(self, "_is_ending", is_over),
        )

    def _end_once_played(self) -> None:
        if self._since_last_mark is None:
            self._emit("mark", mark={"name": _LAST_MARK})
        self._since_last_mark = (self._since_last_mark or 0) + 1
        if self._since_last_mark > _LAST_MARK_IS_LOST:
            raise Hangup(NORMAL)

    def _emit(self, event: str, **fields: object) -> None:
        self.send(json.dumps({"event": event, "streamSid": self._stream, **fields}))


async def _end_call(_: str) -> str:
    return "The line closes after your next words. Say a short goodbye."


def _form(body: bytes) -> ImmutableMultiDict[str, str]:
    return ImmutableMultiDict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


def _number(text: object) -> str:
    """Nothing for a withheld number, or a name that a SIP caller has chosen."""
    return text if isinstance(text, str) and re.fullmatch(r"\+[0-9]{7,15}", text) else ""
