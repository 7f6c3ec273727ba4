"""The datasets that read files.

Each takes a path, a URL, a pattern, a list of them or a dataset of paths. Compression is
recognised. `buffer_size` is the number of bytes parsed at once, and `num_parallel_reads=n` takes a
record from each of n files in turn.
"""
