"""Runs flows' functions, a turn at a time."""
