"""Bytes by path or URL: finding, opening, decompressing and identifying files. Knows no format."""
