"""Who may use the HTTP API, and what they have started."""
