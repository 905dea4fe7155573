"""The client's events, as far as they mean anything here."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, field_validator

from duplexlm.serve.json_events import AudioFormat, Command, Message, Name, Text
from duplexlm.serve.settings import TOOLS, TOOLS_LETTERS

Modalities = Annotated[list[Literal["audio", "text"]], Field(min_length=1, max_length=2)]


class TurnDetection(BaseModel):
    """Whatever its type, the model decides."""

    type: Literal["server_vad", "semantic_vad"] = "semantic_vad"
    eagerness: Literal["low", "medium", "high", "auto"] | None = None
    create_response: bool | None = True
    interrupt_response: bool | None = True


class Output(BaseModel):
    format: AudioFormat | None = None


class Input(Output):
    turn_detection: TurnDetection | None = TurnDetection()


class Sides(BaseModel):
    input: Input | None = None
    output: Output | None = None


class Tool(BaseModel):
    type: Literal["function"] = "function"
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")]
    description: Text | None = None
    parameters: dict[str, Any] | None = None

    @property
    def as_chat(self) -> dict[str, Any]:
        parameters = self.parameters or {"type": "object", "properties": {}}
        function = {"name": self.name, "description": self.description or ""}
        return {"type": "function", "function": function | {"parameters": parameters}}


class Session(BaseModel):
    type: Literal["realtime"] = "realtime"
    instructions: Text | None = None
    output_modalities: Modalities | None = None
    audio: Sides | None = None
    tools: Annotated[list[Tool], Field(max_length=TOOLS)] | None = None
    tool_choice: Name | dict[str, Any] | None = None

    @field_validator("tools")
    @classmethod
    def _fit_a_prompt(cls, tools: list[Tool] | None) -> list[Tool] | None:
        if len(json.dumps([tool.as_chat for tool in tools or ()])) > TOOLS_LETTERS:
            raise ValueError(f"they take over {TOOLS_LETTERS} characters")
        return tools


class Update(Command):
    session: Session


class Item(Message):
    type: Literal["message", "function_call", "function_call_output"] = "message"
    id: Name | None = None
    call_id: Name | None = None
    name: Name | None = None
    arguments: Text | None = None
    output: str | None = None  # cut, like any tool's result


class CreateItem(Command):
    item: Item


class AboutItem(Command):
    item_id: Name


class Truncate(AboutItem):
    content_index: Literal[0] = 0
    audio_end_ms: Annotated[int, Field(ge=0, le=2**31)]


class Wishes(BaseModel):
    instructions: Text | None = None
    output_modalities: Modalities | None = None
    conversation: Literal["auto"] | None = None
    metadata: Annotated[dict[Name, Name], Field(max_length=16)] | None = None


class CreateResponse(Command):
    response: Wishes | None = None
