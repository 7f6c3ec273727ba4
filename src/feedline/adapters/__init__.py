"""A dataset as each framework's own kind of input. Each module imports its framework."""
