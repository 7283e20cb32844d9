"""Reading squads, and the tools beside them, from files."""
