"""Where people meet a run: gates, decisions and messages."""
