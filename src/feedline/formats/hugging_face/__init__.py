"""Reads the datasets of Hugging Face's `datasets` library, which only the user imports."""
