"""The commands, which `comitia.cli` lists. Each imports what is slow to load only when it is run."""
