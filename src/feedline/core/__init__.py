"""Elements, blocks, randomness, errors, and the contracts that every operator fulfils."""
