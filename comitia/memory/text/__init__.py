"""Words and sentences, as every index sees them."""
