"""Reads users' functions and objects without running them: bytecode, source and attributes."""
