"""`@fl.function`, which compiles loops over datasets. A turn is one iteration of such a loop."""
