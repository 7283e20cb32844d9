"""Scores and trials."""
