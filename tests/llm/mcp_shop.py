"""An MCP server for the tests."""

import os
import sys

from mcp.server.mcpserver import MCPServer
from mcp.types import EmbeddedResource, ImageContent, TextResourceContents

shop = MCPServer("shop")


@shop.tool(name="shop.price")
def price(item: str) -> str:
    """What an item costs."""
    return {"rice": "2 euros"}[item]


@shop.tool(structured_output=False)
def menu():
    page = TextResourceContents(uri="shop://menu", text=f"Soup at {os.environ.get('SHOP_NAME')}")
    photo = ImageContent(type="image", data="", mime_type="image/png")
    return [EmbeddedResource(type="resource", resource=page), photo]


@shop.tool()
def die() -> None:
    os._exit(1)


if __name__ == "__main__":
    if sys.argv[1:]:
        shop.run(sys.argv[1], port=int(sys.argv[2]))
    else:
        shop.run()
