"""What the operators that call a user's function share, on any thread or worker.

A cursor that is not pure makes only as many elements as its consumer is sure to need. It still
makes them as a block, as far as its function allows:

- A function that traces (`tracing/analysis.py`) runs as its program, if `tracing/costs.py` expects
  that to be faster.
- A self-contained function (`tracing/conduct.py`) changes nothing outside its call. It is called on
  a whole block before the next stage starts. Its arguments are lent and not copied, and its results
  become columns at once.
- A closed function also reads no variable and draws nothing. It runs ahead, in blocks that grow to
  two milliseconds. One that captures a variable stays on demand, since the consumer's loop may
  change the variable between two batches. Where elements may be objects, whose methods could do
  anything, no function is closed.

Any other function may see, or be seen by, another stage. It takes a block only from a pure input,
and otherwise pulls single elements through `items()`, so the stages before it chain as plain
generators. Each of its results is copied before its next call.

After a stage with effects, a function that reads variables takes its first two elements singly. It
stays per element if making them changed what it reads.

`rewrite/forecast.py` works out the same choices for `explain()`.
"""
