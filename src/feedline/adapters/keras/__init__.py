"""A dataset as the input of Keras."""
