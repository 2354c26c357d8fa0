"""Pulse for other programs: the MCP server, the set-up of its hosts, and the local web page."""
