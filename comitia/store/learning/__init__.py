"""The catalog of flows that a triage follows and learns."""
