"""Random changes to images for training: warps, erasing, mixing, and policies that pick them."""
