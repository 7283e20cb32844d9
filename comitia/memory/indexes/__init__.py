"""The lexical and dense indexes, and the records from which they can be rebuilt."""
