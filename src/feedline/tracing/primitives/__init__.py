"""The IR's operations, each with its type rule and its kernel, and the evaluator that runs them."""
