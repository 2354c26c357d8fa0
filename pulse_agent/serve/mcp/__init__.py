"""The MCP server, and its sets of tools."""
