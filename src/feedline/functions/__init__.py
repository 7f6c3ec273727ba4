"""What users call inside `map`. Each works on plain values, and on whole blocks when traced."""
