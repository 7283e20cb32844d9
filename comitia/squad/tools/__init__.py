"""Tools: Python functions and MCP servers, with the rules for calling them."""
