"""Classifies users' functions, traces the pure ones to a typed IR, and runs that IR on blocks.

`sandbox.py` copies a function so that it can reach only allow-listed functions, read-only arrays
and copied containers. Anything else makes the function stateful or opaque, without its being run.
The copy is called on tracers, which record a `Program` of typed values (`recording.py`). A later
pass reuses the program, or the failure, if the values that the function captures are unchanged.
`analysis.py` drives all this, and is the place to start reading.

A function that does not trace is still analysed. `effects.py` finds the random draws and the writes
that it may make, and `conduct.py` tries to prove that it has no side effects.

Each primitive has a rule for its type and a kernel for a block, with the batch axis first. Result
dtypes come from running NumPy on tiny examples, so its promotion rules are never restated. A kernel
may raise for any block that it can't get right, because the function itself is the fallback.

Python's harder features are traced as follows.

- Branches: the function is called once for each code path (`primitives/branches.py`).
- Many branches, f-strings and comprehensions: if the first attempt fails, a second runs a rewritten
  copy of the source (`rules/rewriting.py`). It joins the paths after each statement and call
  (`tracers/merging.py`).
- A value whose type depends on the path: a `Mixed` has one value for each type, and flags that
  say which a row has. Using it branches again, so each row gets Python's own arithmetic.
- Changes in place: values never change. A tracer is pointed at a new value, and a view writes
  through to its parent. Where sharing is in doubt, the change is refused.
- Sizes that differ between rows: most steps still run once for the block (`ir/uneven.py`).
- `@fl.pure`, tokenizers and `json`: each call is one step (`primitives/opaque_calls.py`).
  `rules/library.py` names a module of stand-ins for each known package, loaded on first use.
- An object that is only passed on: it is an `Untouched` tracer. The function is traced again with
  `None` in its place, since no tracer can see `is None`.
- String methods and look-ups: Python's own function is mapped over the column, or Arrow's where
  that is sure to agree (`primitives/calls.py`).
- The dataset that the function of `flat_map` or `interleave` returns: a stand-in knows its length,
  and any of its elements by index (`tracers/inner_datasets.py`).
"""
