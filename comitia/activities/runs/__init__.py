"""Activities that open, record and close a run, and tell the outside about it."""
