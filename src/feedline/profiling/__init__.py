"""`profile()`: where a pass spends its time, and what to do about it."""
