"""What a user defines: agents, patterns, budgets and tools, and how they are loaded and checked."""
