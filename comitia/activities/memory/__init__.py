"""Activities that read and write memory and the catalog."""
