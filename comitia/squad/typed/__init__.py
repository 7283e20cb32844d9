"""Carries the values of users' own types through JSON, and back."""
