"""An MCP server for the tests."""

from mcp.server.mcpserver import MCPServer

shop = MCPServer("shop")


@shop.tool(name="shop.price")
def price(item: str) -> str:
    """What an item costs."""
    return {"rice": "2 euros"}[item]


if __name__ == "__main__":
    shop.run()
