"""What `fl.audio` is made of: a file for each format, and for each step after decoding."""
