"""The deterministic half: patterns, the agent loop, gates and the budget. No I/O happens here."""
