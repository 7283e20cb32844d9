"""Limits across runs: their definitions, their pots, and the line of calls that wait for room."""
