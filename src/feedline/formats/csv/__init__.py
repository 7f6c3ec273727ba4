"""CSV files: their dialect, their columns' types, and the reader."""
