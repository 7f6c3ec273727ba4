"""Random access to files: building an index of their records, storing it, and reading by it."""
