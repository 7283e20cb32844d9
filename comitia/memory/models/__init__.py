"""The embedder and the reranker, and the child process in which they run."""
