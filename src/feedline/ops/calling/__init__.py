"""What the operators that call a user's function share, on any thread or worker."""
