"""The operators, by family. Each has its node and its cursor side by side in one file."""
