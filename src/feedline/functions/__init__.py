"""What users call inside `map`. Each works on plain values, and on whole blocks when traced.

To add a function that may be called within a trace, write it here and mark it `@traceable`. If its
body is NumPy code that traces, that is all. Otherwise it applies a `ColumnOperation`, which gives
its result's type and computes a whole column. A plain call is a column of one row, so the two can't
differ.

>>> import numpy as np
>>> from feedline.functions.operation import PerValueOperation, traceable
>>> from feedline.tracing.ir.program import Type
>>> class BitCount(PerValueOperation):
...     def value_type(self, dtype):
...         return Type.of([], np.dtype(np.uint8))
...
...     def of_values(self, values):
...         return np.bitwise_count(values)
>>> @traceable
... def bit_count(x):
...     return BitCount()(x)
>>> [int(x) for x in Dataset.range(5, 9).map(lambda x: bit_count(x) + 1, vectorize=True)]
[3, 3, 4, 2]

For one of NumPy's functions, add an entry to `tracing/rules/numpy_rules.py` that builds it from
functions that trace already. It names only the parameters that it knows, and any other refuses the
trace.
"""
