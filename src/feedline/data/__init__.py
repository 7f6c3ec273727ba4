"""Elements and blocks: nests, specs, columns, and the hashes that random numbers come from."""
