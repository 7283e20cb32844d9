"""The record of runs: writing it, reading it and pruning it."""
