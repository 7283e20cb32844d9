"""Erases a customer from the store, from memory and from Temporal."""
