"""Uploaded and saved files."""
