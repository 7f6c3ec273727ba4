"""TFRecord files: the reader and the writer."""
