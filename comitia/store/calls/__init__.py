"""Model calls and tool calls, each noted before it is made."""
