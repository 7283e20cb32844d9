"""The activity that calls a tool."""
