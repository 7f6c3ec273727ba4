"""One module per workload, each with a `WORKLOAD`."""
