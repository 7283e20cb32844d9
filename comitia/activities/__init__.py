"""All of a run's I/O: model calls, tool calls, values, files and records."""
