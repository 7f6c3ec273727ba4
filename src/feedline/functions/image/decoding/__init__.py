"""From the bytes of image files to pixels. `decoders.py` is the way in."""
