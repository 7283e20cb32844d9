"""One module for each pattern. Importing a module registers its pattern."""
