"""Activities that work on values in the store."""
