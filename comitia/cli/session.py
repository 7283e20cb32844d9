"""The released path of `has_key`."""

from comitia.starter.needs import has_key

__all__ = ["has_key"]
