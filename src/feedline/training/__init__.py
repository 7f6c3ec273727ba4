"""Training helpers: input functions, the `fit` loop and its checkpoints."""
