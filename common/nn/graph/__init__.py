"""A vendor's own network, rebuilt from a graph of allowed operations."""
