"""What `feedline.huggingface` and `feedline.lightning` are made of."""
