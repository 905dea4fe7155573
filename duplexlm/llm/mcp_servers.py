"""The tools of MCP servers, through the official SDK."""

import asyncio
import json
import os
import re
import shlex
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self

import anyio
import mcp
import pydantic
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client

from duplexlm._errors import DuplexError, gist
from duplexlm.llm.tools import Tool

_CONNECT_S = 60  # A command such as `npx` may have to download the server first.
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 30
_MOST_PAGES = 20
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


class ServerError(Exception):
    pass


class McpEntry(pydantic.BaseModel, coerce_numbers_to_str=True):
    """One server in an `mcpServers` file."""

    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str = ""
    type: str = ""
    headers: dict[str, str] = {}
    disabled: bool = False

    @pydantic.model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        return self


def entries_of(server: str) -> dict[str, McpEntry]:
    """By their names. `server` is a URL, a JSON file, or a command that is run without a shell."""
    if server.startswith(("http://", "https://")):
        return {re.sub(r"//[^/]*@", "//", server): McpEntry(url=server)}
    try:
        words = [word.strip('"') for word in shlex.split(server, posix=os.name != "nt")]
    except ValueError:
        words = []
    if server.lower().endswith(".json") and (len(words) == 1 or Path(server).is_file()):
        return _read_entries(Path(server).expanduser())
    if not words:
        raise DuplexError(f"--mcp '{server}': is not a command. Check its quotes.")
    return {server: McpEntry(command=words[0], args=words[1:])}


def _read_entries(path: Path) -> dict[str, McpEntry]:
    try:
        listed = json.loads(path.read_bytes())
        if not isinstance(listed, dict) or not listed.get("mcpServers"):
            raise ValueError("it has no `mcpServers`")
        entries = pydantic.TypeAdapter(dict[str, McpEntry]).validate_python(listed["mcpServers"])
        return {
            f"{path}: {name}": McpEntry(**_expanded(entry.model_dump()))
            for name, entry in entries.items()
            if not entry.disabled
        }
    except pydantic.ValidationError as error:  # Its own message would quote the secrets.
        fault = error.errors()[0]
        cause = f"{'.'.join(map(str, ['mcpServers', *fault['loc']]))}: {fault['msg']}"
    except KeyError as error:
        raise DuplexError(f"{path}: needs the environment variable {error}. Set it.") from None
    except (OSError, ValueError) as error:
        cause = gist(error)
    raise DuplexError(
        f"{path}: cannot be read ({cause}). Give JSON such as "
        '{"mcpServers": {"shop": {"command": "python", "args": ["shop.py"]}}}.'
    )


def _expanded(value: Any) -> Any:
    """With ${NAME} and ${NAME:-default} taken from the environment."""
    if isinstance(value, dict):
        return {key: _expanded(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_expanded, value))
    if not isinstance(value, str):
        return value
    return _VARIABLE.sub(
        lambda m: os.environ[m[1]] if m[2] is None else os.getenv(m[1], m[2]), value
    )


class McpConnection:
    def __init__(self, name: str, entry: McpEntry, report: Callable[[str], object]) -> None:
        self._name, self._entry, self._report = name, entry, report
        self._client: mcp.Client
        self._is_up = asyncio.Event()
        self.offered = Future[list[Tool]]()

    async def keep_up(self) -> None:
        """Until cancelled. If the first attempt fails, `offered` has the reason."""
        pause, now = _FIRST_PAUSE_S, asyncio.get_running_loop().time
        while True:
            began, cause = now(), "it closed the connection"
            try:
                await self._connect()
            except Exception as error:  # The SDK passes on its transports' errors, in groups.
                inner: BaseException = error
                while isinstance(inner, BaseExceptionGroup):
                    inner = inner.exceptions[0]
                cause = gist(inner)
            self._is_up.clear()
            if not self.offered.done():
                return self.offered.set_exception(
                    DuplexError(
                        f"{self._name}: no MCP server answered ({cause}). --mcp takes a server's "
                        "URL, the command that starts one, or an mcpServers JSON file."
                    )
                )
            again = "Connecting" if self._entry.url else "Starting it"
            self._report(f"{self._name}: the MCP server stopped ({cause}). {again} again.")
            pause = _FIRST_PAUSE_S if now() - began > _LONGEST_PAUSE_S else pause
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_S)

    async def _connect(self) -> None:
        """Returns when the connection ends."""
        ended = asyncio.Event()
        client = mcp.Client(_transport(self._entry, self._is_up.clear, ended.set))
        async with asyncio.timeout(_CONNECT_S) as deadline, client:
            pages = [await client.list_tools()]
            while (cursor := pages[-1].next_cursor) and len(pages) < _MOST_PAGES:
                pages.append(await client.list_tools(cursor=cursor))
            deadline.reschedule(None)
            self._client = client
            self._is_up.set()
            if not self.offered.done():
                self.offered.set_result([self._tool(t) for page in pages for t in page.tools])
            await ended.wait()

    def _tool(self, listed: mcp.types.Tool) -> Tool:
        async def run(arguments: str) -> str:
            """A call that the server died in is not made again, since it may have taken effect."""
            await self._is_up.wait()
            result = await self._client.call_tool(listed.name, json.loads(arguments))
            text = "\n".join(map(_text_of, result.content))
            if result.is_error:
                raise ServerError(text)
            structured = result.structured_content
            return text or ("Done." if structured is None else json.dumps(structured))

        return Tool(
            name=re.sub(r"[^A-Za-z0-9_-]", "_", listed.name)[:64],  # OpenAI allows less than MCP.
            description=listed.description or "",
            parameters=listed.input_schema,
            run=run,
        )


@asynccontextmanager
async def _transport(entry: McpEntry, *on_end: Callable[[], object]) -> AsyncIterator[Any]:
    """The SDK does not tell when a server goes away, so its messages pass through here."""
    async with AsyncExitStack() as stack:
        if entry.command:
            launch = entry.model_dump(include={"command", "args", "env", "cwd"})
            opened = stdio_client(mcp.StdioServerParameters(**launch))
        elif entry.type == "sse":
            opened = sse_client(entry.url, entry.headers)
        else:
            http = await stack.enter_async_context(create_mcp_http_client(headers=entry.headers))
            opened = streamable_http_client(entry.url, http_client=http)
        incoming, outgoing = await stack.enter_async_context(opened)
        sender, receiver = anyio.create_memory_object_stream[Any]()

        async def relay() -> None:
            with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in incoming:
                    await sender.send(message)
            for tell in on_end:
                tell()

        stack.callback(asyncio.create_task(relay()).cancel)
        yield receiver, outgoing


def _text_of(part: mcp.types.ContentBlock) -> str:
    if part.type == "text":
        return part.text
    if part.type == "resource_link":
        return f"{part.name}: {part.description or ''} ({part.uri})"
    if part.type == "resource" and isinstance(part.resource, mcp.types.TextResourceContents):
        return part.resource.text
    kind = part.resource.mime_type if part.type == "resource" else part.mime_type
    return f"(The tool returned {kind or 'binary'} data, which cannot be read here.)"
