"""One agent's work in one step: its conversation, model calls and tool calls."""
