"""The client's events, as far as they mean anything here."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, field_validator

from duplexlm.serve.config import TOOLS, TOOLS_CHARS
from duplexlm.serve.json_events import AudioSide, ClientEvent, Message, Name, Text, checked, parsed

Modalities = Annotated[list[Literal["audio", "text"]], Field(min_length=1, max_length=2)]


class TurnDetection(BaseModel):
    """Whatever its type, the model decides."""

    type: Literal["server_vad", "semantic_vad"] = "semantic_vad"
    eagerness: Literal["low", "medium", "high", "auto"] | None = None
    create_response: bool | None = True
    interrupt_response: bool | None = True


class AudioInput(AudioSide):
    turn_detection: TurnDetection | None = TurnDetection()


class AudioOutput(AudioSide):
    speed: Annotated[float, Field(gt=0)] | None = None
    voice: Name | dict[str, Any] | None = None


class AudioConfig(BaseModel):
    input: AudioInput | None = None
    output: AudioOutput | None = None


class FunctionTool(BaseModel):
    type: Literal["function"] = "function"
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")]
    description: Text | None = None
    parameters: dict[str, Any] | None = None

    @property
    def as_chat(self) -> dict[str, Any]:
        parameters = self.parameters or {"type": "object", "properties": {}}
        function = {"name": self.name, "description": self.description or ""}
        return {"type": "function", "function": function | {"parameters": parameters}}


class ResponseSettings(BaseModel):
    """What a session sets for every response, and `response.create` for one."""

    instructions: Text | None = None
    output_modalities: Modalities | None = None
    tools: Annotated[list[FunctionTool], Field(max_length=TOOLS)] | None = None
    tool_choice: Name | dict[str, Any] | None = None

    @field_validator("tools")
    @classmethod
    def _fit_a_prompt(cls, tools: list[FunctionTool] | None) -> list[FunctionTool] | None:
        if len(json.dumps([tool.as_chat for tool in tools or ()])) > TOOLS_CHARS:
            raise ValueError(f"they take over {TOOLS_CHARS} characters")
        return tools


class RealtimeSession(ResponseSettings):
    type: Literal["realtime"] = "realtime"
    audio: AudioConfig | None = None


class Update(ClientEvent):
    session: RealtimeSession


class Item(Message):
    type: Literal["message", "function_call", "function_call_output"] = "message"
    id: Name | None = None
    call_id: Name | None = None
    name: Name | None = None
    arguments: Text | None = None
    output: str | None = None  # cut, like any tool's result


class CreateItem(ClientEvent):
    item: Item
    previous_item_id: Name | None = None


class AboutItem(ClientEvent):
    item_id: Name


class Truncate(AboutItem):
    content_index: Literal[0] = 0
    audio_end_ms: Annotated[int, Field(ge=0, le=2**31)]


class ResponseOptions(ResponseSettings):
    conversation: Literal["auto"] | None = None
    metadata: Annotated[dict[Name, Name], Field(max_length=16)] | None = None


class CreateResponse(ClientEvent):
    response: ResponseOptions | None = None


def first_event(session: str) -> str:
    """The `session.update` for settings that came with a WebRTC offer. May raise Rejected."""
    event = {"type": "session.update", "session": parsed(session)}
    checked(Update, event)
    return json.dumps(event)
