"""Runs a pipeline once for each part of its data, so that ranks and workers share all its work.

`cutting.py` puts a part under each source: a node that asks its context which lane it is in. So
there is one plan, traced once, and a cursor of it for each lane. The lane's number joins every key
for random numbers.

`for_rank` makes a plan of the rank's own lanes (`sharing.py`). Saved states list the stages as they
were written, so they fit any number of ranks, and several ranks' states merge by taking their
union.
"""
