"""The durable record of runs. Functions take a connection, so that callers choose the transaction."""
