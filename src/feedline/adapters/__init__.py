"""A dataset as each framework's own kind of input. Each module imports its framework.

Converting is one more stage, outside the saved state, and copying ahead to a device is a `prefetch`
after it. So errors, clean-up and resuming need nothing new.
"""
