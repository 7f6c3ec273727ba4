"""What a trace does in place of each function of NumPy's and Python's that it knows."""
