"""Lines of text: the reader, and the splitting and indexing that CSV and JSON share with it."""
