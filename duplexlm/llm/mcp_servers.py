"""The tools of MCP servers, through the official SDK."""

import asyncio
import json
import os
import re
import shlex
from concurrent.futures import Future

import mcp

from duplexlm._errors import DuplexError, gist
from duplexlm.llm.tools import Tool

_CONNECT_S = 60  # A command such as `npx` may have to download the server first.
_MOST_PAGES = 20


class ServerError(Exception):
    pass


async def stay_connected(server: str, offered: Future[list[Tool]]) -> None:
    """Until cancelled. `server` is a URL, or a command that is run without a shell."""
    try:
        async with asyncio.timeout(_CONNECT_S) as deadline, mcp.Client(_target(server)) as client:
            pages = [await client.list_tools()]
            while (cursor := pages[-1].next_cursor) and len(pages) < _MOST_PAGES:
                pages.append(await client.list_tools(cursor=cursor))
            deadline.reschedule(None)
            offered.set_result([_tool(client, listed) for page in pages for listed in page.tools])
            await asyncio.Event().wait()
    except Exception as error:  # The SDK passes on its transports' errors, in groups.
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if not offered.done():  # Later failures show in each call.
            offered.set_exception(
                DuplexError(
                    f"{server}: no MCP server answered ({gist(cause)}). --mcp takes a server's "
                    "URL, or the command that starts one."
                )
            )


def _target(server: str) -> str | mcp.StdioServerParameters:
    if server.startswith(("http://", "https://")):
        return server
    command, *arguments = (word.strip('"') for word in shlex.split(server, posix=os.name != "nt"))
    return mcp.StdioServerParameters(command=command, args=arguments)


def _tool(client: mcp.Client, listed: mcp.types.Tool) -> Tool:
    async def run(arguments: str) -> str:
        result = await client.call_tool(listed.name, json.loads(arguments))
        text = "\n".join(part.text for part in result.content if part.type == "text")
        if result.is_error:
            raise ServerError(text)
        return text or json.dumps(result.structured_content or "Done.")

    return Tool(
        name=re.sub(r"[^A-Za-z0-9_-]", "_", listed.name)[:64],  # OpenAI allows less than MCP.
        description=listed.description or "",
        parameters=listed.input_schema,
        run=run,
    )
