"""From a query to ranked hits, and from hits to cited passages."""
