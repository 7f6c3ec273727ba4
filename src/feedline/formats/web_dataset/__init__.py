"""WebDataset's tar shards: the reader, and its index."""
