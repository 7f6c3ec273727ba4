"""From datasets to what a model takes."""
