"""The digest of a pipeline's stages, data and code, by which caches and snapshots are keyed."""
