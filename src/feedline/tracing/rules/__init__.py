"""What a trace does in place of each function of NumPy's and Python's that it knows.

Anything that is not listed here makes the function run per element. So does a keyword of a NumPy
function that has no rule, a special method of a captured object other than `__call__`, and a
version of Python whose bytecode feedline does not know yet. All of feedline's own functions trace.

### Python

- Branches: `if`, conditional expressions, `and`, `or`, `not`, chained comparisons, `in`, early
  `return`, `raise` and `assert`. A branch sees only its own rows. Branches may not return a list in
  one and an array in another.
- Loops: `for` and comprehensions over constants, dict keys and arrays of a known length up to
  1,024. List comprehensions, `map`, `filter` and generator arguments over anything of varying
  length.
- Calls: helper functions, methods and callable objects that only read `self`, `functools.partial`,
  `json.loads`, `json.dumps`, and `strptime` and `fromisoformat` with a date's fields.
- Changes: to the element's own dict or arrays, through views too, and to whatever the function
  makes. `copy.copy` and `deepcopy` of arrays, dicts, lists and tuples.
- Look-ups in an array, dict, list, tuple or set: `[]`, `in`, `get` and `index`.
- Built-ins: `abs`, `min`, `max`, `sum`, `len`, `round`, `int`, `float`, `bool`, `str`, `any`,
  `all`, `sorted`, `isinstance`, `ord`, `chr`, and the functions of `math`.
- Strings: `+`, `*`, slices, comparisons, f-strings, `%`, and the methods of `str` and `bytes`.
  `html.unescape`, `struct.unpack` of up to eight fields, `zlib.crc32`, `os.path.basename` and
  `dirname`, `unicodedata.normalize` and `category`.
- `re`: `sub`, `findall`, `split`, and `search`, `match` and `fullmatch` with `group` and `groups`.
- Lists of varying length whose items have one type: indexing, slices, `+`, `[item] * n`, `[a,
  *items]`, `in`, `append`, `extend`, `insert`, `index`, `count`, unpacking, and `tolist()` of a
  vector. An empty list has the dtype and shape that its items would have had.

The function's source is needed for f-strings, comprehensions of varying length, `[a, *items]`,
look-ups in literals, and more than 256 paths through its branches.

### NumPy

- Per number: operators, also in place; ufuncs, also with their first argument as `out=`; `astype`,
  `np.float32(x)`, `where`, `clip`, `round`, `nan_to_num`, `isclose`, `isin`, `digitize`,
  `searchsorted` and `interp`.
- Reductions: `sum`, `prod`, `mean`, `std`, `var`, `min`, `max`, `argmin`, `argmax`, `cumsum`,
  `cumprod`, `median` and their `nan` forms; `any`, `all`, `ptp`, `count_nonzero`, `percentile`,
  `quantile` and `linalg.norm`.
- Indexing: integers, slices, masks and one array of indices, constant or computed; `take`,
  `nonzero`, `flatnonzero` and `argwhere`.
- Moving: `reshape`, `ravel`, `flatten`, `transpose`, `swapaxes`, `moveaxis`, `expand_dims`,
  `squeeze` (with an axis, if sizes vary), `flip`, `rot90`, `roll`, `repeat`, `tile`, `delete`,
  `broadcast_to`, `sliding_window_view` and `pad`.
- Joining: `array`, `asarray`, `stack`, `concatenate`, `hstack`, `vstack`, `column_stack`, `append`,
  `r_`, `c_` and `split`.
- Making: `zeros`, `ones`, `full` and their `_like` forms, `empty`, `arange` and `frombuffer`; and
  from constants, `linspace`, `eye` and `hanning`.
- Others: `@`, `dot`, `outer`, `sort`, `argsort`, `diff`, `maximum.accumulate`, `tril`, `triu`, and
  `fft.fft` and `fft.rfft` with their inverses.

On rows that differ only in their first size, most steps run once for a block. These run once for
each distinct shape, which is slower: `roll`, `sort`, `diff` and `fft` along that axis, `pad` with
anything but a constant, matrix products, `median`, `prod` and `cumsum` of floats, and any step on
arrays that vary in a later axis. Along an axis of varying size, `sliding_window_view` traces only
for a window of up to seven items.

### Tokenizers

- Fast tokenizers of `transformers`: `tokenizer(text)` and `tokenizer.encode(text)`, with or without
  a second text. The keywords are `add_special_tokens`, `truncation`, `max_length`,
  `padding="max_length"`, `padding_side`, `pad_to_multiple_of`, `split_special_tokens`,
  `return_attention_mask`, `return_token_type_ids`, `return_special_tokens_mask`,
  `return_tensors="np"` and `verbose`.
- `tokenizers`: `encode(text).ids`, `.type_ids`, `.attention_mask` and `.special_tokens_mask`, with
  or without a second text and `add_special_tokens`.
- `tiktoken`: `encode` and `encode_ordinary`, with `allowed_special` and `disallowed_special`.
- `sentencepiece`: `encode` and `encode_as_ids`, with `add_bos`, `add_eos`, `reverse` and
  `out_type=int`.

The function may also read special tokens and their ids, and change the result or return it whole.
`is_split_into_words`, `word_ids()`, sampling, dropout, slow tokenizers and classes that override a
method of encoding run per element. A `cache()` after such a map spares the later passes.

A batch form has its own truncation and padding, so other code may use the tokenizer meanwhile. It
does not log `transformers`' warning about texts that are too long. A forked process, such as a
`DataLoader`'s worker, has none of the threads of `tokenizers`, and encodes one text at a time.

### Other stages

`filter`, `take_while`, keys, lengths and classes trace as `map` does. The function of `flat_map` or
`interleave` traces if it builds its dataset from a window, `range`, `from_tensors`,
`from_tensor_slices` or `zip`, followed by any of `batch`, `repeat`, `take` and `skip`. No inner
dataset is then built. The functions of `random_map` and of reducers run per element.

### Limits

- A trace may take 3,000 steps, and 200 more for each leaf of the element, up to 20,000.
- A trace, or its failure, is kept for later passes until a captured value changes. A function that
  captures over 4 MB of arrays is traced for each pass.
- After a stage whose spec is not known, a function is traced on the elements that come.
- An element that raises, or that only Python can work out, such as one that needs an integer past
  64 bits, goes through the function itself.
"""
