"""Seeded random functions, and tables of awkward rows to call them on.

A function grows by one statement at a time. Each is tried on a real row, so that most functions
run, and so that later statements know what kind of value each variable holds.
"""

import copy
import random
import re
import warnings

import numpy as np
import pyarrow

import feedline as fl
from feedline.tracing.rules import numpy_rules
from feedline.tracing.tracers.arrays import FUNCTION_RULES
from tests.tracing.oracle import NAMES, bodies, expressions

ROWS = 12
COMMON = "bool uint8 int8 int32 int64 int64 float32 float32 float64 float64".split()
RARE = "int16 uint16 uint32 uint64 uint64 float16 complex64 complex128 M8[D] M8[s] m8[s]".split()
SHAPES = [(), (), (), (1,), (3,), (3,), (4,), (0,), (19,), (2, 3), (3, 3), (1, 3), (2, 3, 4)]
PIECES = [*"abAB12  ,,.-_", "ab", "é", "ß", "İ", "\t", "\n", "\x1c", "\u00a0", "\0", "%s", "😀"]

BEFORE = [
    *[lambda rows: rows] * 3,
    lambda rows: rows.global_shuffle(seed=0, reshuffle_each_iteration=False),
    lambda rows: rows.filter(lambda *row: row[3] < 9).cache(),
    lambda rows: rows.map(lambda a, b, c, d, e: (a, b, c, d * 1, e.copy())),
    lambda rows: rows.with_options(fl.Options(block_bytes=300)),
]
"""These decide whether the function's block is borrowed or its own, and what it is fused with."""

CHOICES = {
    "number": expressions("""
        0; 1; 1; 2; 2; 3; -1; -2; 7; 255; 300; 2**31; 2**53 + 1; -2**63; 2**63; True; False; 0.0
        -0.0; 0.5; 0.1; 2.0; -1.5; 1 / 3; 1e-45; 1e300; np.nan; np.inf; 1j; np.float32(0.1)
        np.float64(2); np.uint8(200); np.int64(-3); np.uint64(5); np.True_
    """),
    "small": expressions("0; 0; 1; 1; 2; 3; -1; -1; -2; 5"),
    "axis": expressions("0; 0; 1; -1; -1; -2; 2; None; (0, 1); (-1,); (); (2, 0)"),
    "dtype": [
        *(f"np.{name}" for name in COMMON + RARE if "[" not in name),
        *("int", "float", "bool", "'f4'", "'M8[D]'", "None"),
    ],
    "flag": ["True", "False"],
    "shape": expressions("-1; 3; (3,); (1, -1); (-1, 1); (3, 2); (2, 3); (); (2, 3, 3); [0]"),
    "table": expressions("""
        [0, 1, 2]; [-1.5, 0.1, 3]; [2, 1, 0]; [1, 1]; []; [np.nan]; TABLE[1]; ALMOST; (1, 2, 300)
        np.arange(40); np.float32([0.1, 1, 2]); [True, False, True]; np.uint8([1, 2, 3]); TABLE
    """),
    "word": expressions("'a'; ''; ' '; ','; 'ab'; 'é'; '1'; 'a\\0'; 'B'"),
    "operator": "+ + - - * * / / // % ** & | ^ << >>".split(),
    "comparison": "== != < <= > >=".split(),
    "unary": [],
    "binary": [],
    "math": """
        sqrt fabs exp log log2 log1p sin tanh floor ceil trunc isnan isfinite erf degrees isqrt
    """.split(),
    "edit": "lower upper title strip lstrip rstrip casefold swapcase capitalize".split(),
    "test": "isdigit isalpha isspace isupper isalnum isascii".split(),
    "search": """
        startswith endswith find rfind count index split rsplit strip rstrip partition removeprefix
    """.split(),
}
for _name, _ufunc in vars(np).items():
    if isinstance(_ufunc, np.ufunc) and _ufunc.signature is None:
        CHOICES["unary" if _ufunc.nin == 1 else "binary"].append(f"np.{_name}")

ARGUMENTS = {
    "a x m A arr array ary z element v object values b": "<any>",
    "arrays tup": "[<array>, <any>]; (<any>, <any>, <any>); [<array>]; <array>",
    "axis axis1 axis2 source destination axes": "<axis>",
    "dtype": "<dtype>",
    "keepdims right invert deg endpoint": "<flag>",
    "copy": "<flag>; None",
    "initial nan posinf neginf left period constant_values base": "<number>",
    "fill_value a_min a_max min max": "<any>; <number>; None",
    "ddof decimals n N M num offset": "<small>",
    "k shift repeats obj indices": "<integer>; <small>; [0, 1]; <array>",
    "start stop": "<small>; <number>",
    "q": "0; 0.5; 0.3; 1; 25",
    "ord": "None; 1; 2; 0; np.inf; -1; 3; 'fro'",
    "norm": "None; 'ortho'; 'forward'",
    "kind": "None; 'stable'",
    "side": "'left'; 'right'",
    "mode": "'constant'; 'edge'; 'reflect'; 'wrap'; 'symmetric'",
    "bins xp fp test_elements": "<table>",
    "shape new_shape reps window_shape": "<shape>; <integer>; (<integer>, 2); <array>.shape",
    "pad_width": "1; (0, 2); (<integer>, 0); ((0, 1), (1, 0)); [(1, 1)]",
    "indices_or_sections": "1; 2; 3; [1]; [2, 1]",
    "buffer": "<text>.encode()",
    "condition": "<mask>; <any>",
}
"""What may be passed for each parameter that a rule knows."""
ARGUMENTS = {name: expressions(text) for names, text in ARGUMENTS.items() for name in names.split()}
_MAY_GIVE_ANYTHING = (np.empty, np.fft.irfft)  # The second for an empty row.
RULES = {
    f"{function.__module__}.{function.__name__}".replace("numpy", "np"): rule
    for function, rule in {**FUNCTION_RULES, **numpy_rules.MAKING_RULES}.items()
    if not isinstance(function, np.ufunc) and function not in _MAY_GIVE_ANYTHING
}

NUMBERS = expressions("""
    <any> <operator> <any>; <any> <operator> <number>; <number> <operator> <any>; -<any>; +<any>
    <scalar> <operator> <scalar>; <python> <operator> <python>; <python> <operator> <any>; ~<any>
    <any> <comparison> <any>; <any> <comparison> <number>; <python> <comparison> <scalar>
    <unary>(<any>); <unary>(<any>); <binary>(<any>, <any>); <binary>(<any>, <number>); abs(<any>)
    <binary>(<python>, <python>); divmod(<any>, <any>)[<flag>]; <any> <operator> <table>
    <any>.astype(<dtype>); <any>.astype(<dtype>, copy=False); <dtype>(<any>); int(<any>)
    float(<any>); bool(<any>); round(<any>); round(<any>, <small>); <any>.item(); <any>.tolist()
    math.<math>(<scalar>); math.<math>(<python>); math.pow(<scalar>, <scalar>); not <scalar>
    min(<scalar>, <scalar>); max(<scalar>, <number>); min(<python>, <number>); max(<sequence>)
    min(<sequence>); sum(<sequence>); sum(<sequence>, <number>); any(<sequence>); all(<sequence>)
    len(<sequence>); sorted(<sequence>); list(<sequence>); list(reversed(<sequence>))
    sum([<scalar>, <python>, <python>]); <scalar> and <scalar>; <scalar> or <number>
    <any> if <scalar> else <any>; <scalar> if <scalar> <comparison> 1 else <number>
    <scalar> in <sequence>; <scalar> in <table>; <scalar> in (<number>, <number>); <scalar> in SMALL
    UNLIKE.get(<scalar>, <number>); {0: 1.5, 1: 2.5}.get(<scalar>, <number>); TABLE[<integer>]
    [<number>, <number>][<integer>]; <sequence>[<integer>]; <sequence>[<slice>]; <array>[<key>]
    <array>[<key>]; <array>[<key>, <key>]; <array>[<key>, <key>, <key>]; TABLE[<key>, <key>]
    <array>.T; <array>.copy(); <array>.flatten(); <array>.ravel(); <array>.reshape(<shape>)
    <array>.size; <array>.shape[<small>]; <any>.ndim; <array> @ <array>; <array> @ <table>
    <any>.clip(<number>, <number>); <array>.sum(<axis>); <array>.mean(); <array>.std()
    <array>.max(); <array>.argmax(); <array>.cumsum(); <array>.round(<small>); <array>.squeeze()
    np.add.reduce(<array>); np.maximum.reduce(<array>, <axis>); np.where(<mask>, <any>, <number>)
    np.where(<any>, <python>, <any>); np.where(<mask>)[0]; np.arange(<integer>, 4)
    np.searchsorted(<table>, <any>); np.array([<scalar>, <number>], <dtype>); [<scalar>, <scalar>]
    [x <operator> <scalar> for x in <sequence>]; [x for x in <sequence> if x <comparison> 1]
    [float(x) for x in <sequence>]; sum(x * x for x in <sequence>); <list> + <list>
    <list> + [<python>]; <list> * <integer>; <list> <comparison> <list>; <list>.count(<scalar>)
    np.array([<choice>, <choice>, <scalar>]) <operator> <number>; [<choice>, <choice>]
    np.stack([<choice>, <choice>]) * 99; np.hstack([<choice>, <array>, <choice>]) + 100
    <choice> <operator> <any>; <unary>(<choice>); <array> if <scalar> else np.array([])
    np.array(<list>); np.array(<list>, <dtype>); isinstance(<any>, (int, float))
    isinstance(<any>, np.ndarray); str(<scalar>); f"{<scalar>:.2f}"; "%d" % <scalar>
""")
COMPILABLE = expressions("""
    <any> <operator> <any>; <any> <operator> <number>; <python> <operator> <python>; -<any>; ~<any>
    <scalar> <operator> <python>; <any> <comparison> <any>; <any> <comparison> <number>; abs(<any>)
    <python> <comparison> <scalar>; np.maximum(<any>, <any>); np.fmin(<any>, <number>)
    np.sign(<any>); np.sqrt(<any>); np.rint(<any>); np.copysign(<any>, <any>); np.square(<any>)
    np.logical_xor(<any>, <any>); np.where(<any>, <any>, <number>); np.clip(<any>, <any>, <number>)
    <any>.astype(<dtype>); <dtype>(<python>); math.<math>(<scalar>); round(<scalar>); <choice>
    <array>[<key>]; <array>[<key>, <key>]; <array>.T; <array>.sum(<axis>); <array>.max(<axis>)
    <array>.std(); <array>.any(); np.stack([<any>, <any>]); np.append(<any>, <any>); TABLE[d]
    int(<scalar>)
""")
TEXTS = expressions(r"""
    <text>.<edit>(); <text>.<test>(); <text>.<search>(<word>); <text>.<search>(<text>); len(<text>)
    <text>.split(); <text>.split(None, <small>); <text>.splitlines(); <text>.replace(<word>, <word>)
    <text> + <text>; <text> * <small>; <text>[<integer>]; <text>[<slice>]; <word> in <text>
    <text> <comparison> <text>; <text> <comparison> <word>; <text> in <words>; <text> in WORDS
    <text>.encode(); <text>.encode().<edit>().decode(); <text>.encode()[<slice>].decode()
    int(<text>); float(<text>); bool(<text>); <text> or <word>; IDS.get(<text>, <number>)
    <word>.join(<words>); <words>[<integer>]; <words>[<slice>]; <words> + [<text>]; sorted(<words>)
    len(<words>); max(<words>); [w.<edit>() for w in <words> if w]; [len(w) for w in <words>]
    [IDS.get(w, 0) for w in <words>]; [ord(c) for c in <text>]; list(<text>); list(<text>.encode())
    <words> == <words>; <words> != <text>; <words>[<mask>]; re.sub(r"\W", <word>, <text>)
    re.findall(r"\w+", <text>); re.split(r"(,)|\s", <text>); re.match(r"(a)?(.)", <text>).group(1)
    f"{<text>!r}:{<python>}"; "%s|%s" % (<text>, <scalar>); <text> % <text>; <text>.zfill(<integer>)
    min(<text>, <text>); LETTERS[<integer>]; np.concatenate([<words>, <words>]); np.flip(<words>)
    <text> if <scalar> else <word>; <words>.tolist(); np.array(<words>); np.roll(<words>, 1)
""")
CHANGES = bodies("""
    <array>[<key>] = <any>

    <array>[<key>] = <number>

    <array>[<key>, <key>] = <any>

    <array>[<key>] <operator>= <any>

    <variable> <operator>= <any>

    <variable> <operator>= <number>

    <array>[...] = <small>

    <list>.append(<python>)

    <words>.insert(<small>, <text>)

    if <scalar> <comparison> <small>:
        <array>[<key>] = <small>

    if <scalar> <comparison> <small>:
        <variable> = <any>

    if <scalar> <comparison> <number>:
        raise ValueError(<scalar>)
""")


def column(rng, dtype, shape):
    """Mostly small numbers, and in some columns the ends of the range or any bits at all."""
    dtype = np.dtype(dtype)
    if dtype.kind in "mM":
        return np.where(rng.random(shape) < 0.1, -(2**63), rng.integers(-9, 99, shape)).view(dtype)
    if dtype.kind == "c":
        values = np.empty(shape, dtype)
        values.real, values.imag = (column(rng, values.real.dtype, shape) for _ in range(2))
        return values
    small = rng.integers(0 if dtype.kind in "bu" else -3, 2 if dtype.kind == "b" else 5, shape)
    if dtype.kind == "f" and rng.random() < 0.6:
        small = np.where(rng.random(shape) < 0.3, small, rng.normal(0, 3, shape))
    small = small.astype(dtype)
    if dtype.kind == "b" or rng.random() < 0.5:
        return small
    limits = (np.finfo if dtype.kind == "f" else np.iinfo)(dtype)
    ends = [limits.min, limits.max, *[np.nan, np.inf, -np.inf, -0.0] * (dtype.kind == "f")]
    bits = np.frombuffer(rng.bytes(small.nbytes), dtype).reshape(shape)
    bits = np.where(bits == bits, bits, small)  # No signalling NaN.
    kinds = rng.choice(3, shape, p=[0.8, 0.1, 0.1])
    return np.choose(kinds, [small, bits, rng.choice(np.array(ends, dtype), shape)])


class Case:
    """A `source` of tuples, and the `parameters` and `body` of a function that takes them.

    With `plain`, all is numbers of fixed shapes and common dtypes, which can be compiled. With
    `ragged`, every array varies in length.
    """

    def __init__(self, seed, *, plain=False, ragged=False):
        self._random, self._rng = random.Random(seed), np.random.default_rng(seed)
        self._plain, self._ragged = plain, ragged
        self._has_text = not plain and self._random.random() < 0.25
        self.source = self._source()
        self._values = dict(zip("abcdetw", next(iter(self.source)), strict=False))
        self.parameters = ", ".join(self._values)
        statements = [self._statement() for _ in range(self._random.randint(1, 5) + 2 * plain)]
        # Only the rewritten source traces an f-string, and there branches are joined again.
        statements.insert(0, 'f"{d}"' * self._random.choice([0, not plain]))
        self.body = "\n".join([*statements, f"return {', '.join(self._values)}"])

    def _source(self):
        pick, rng = self._random.choice, self._rng

        def numbers(*shape):
            dtypes = COMMON if self._plain or rng.random() < 0.8 else RARE
            values = column(rng, pick(dtypes), shape)
            return np.asfortranarray(values) if rng.random() < 0.1 else values

        def ragged(make):
            splits = np.cumsum([0, *rng.integers(0, 5, ROWS)])
            return fl.Ragged(make(splits[-1]), splits)

        def strings(count):
            pieces = PIECES[: pick([14, len(PIECES)])]
            sizes = rng.integers(0, 6, count)
            return np.array(["".join(self._random.choices(pieces, k=n)) for n in sizes], object)

        columns = [numbers(ROWS), numbers(ROWS, *pick(SHAPES)), numbers(ROWS, *pick(SHAPES[3:]))]
        columns.append(rng.integers(-2, 4, ROWS))
        is_ragged = not self._plain and rng.random() < 0.4
        columns.append(ragged(numbers) if is_ragged else numbers(ROWS, 3))
        if self._ragged:
            shape = pick([(), (), (3,), (3,), (1,), (2, 3)])
            columns[2] = ragged(lambda count: numbers(count, *shape))
            columns[4] = ragged(numbers)
            columns[1] = fl.Ragged(numbers(len(columns[2].values)), columns[2].row_splits)
        source = pick(BEFORE)(fl.Dataset.from_tensor_slices(tuple(columns)))
        if not self._has_text:
            return source
        text = {"t": strings(ROWS), "w": ragged(strings)}
        if rng.random() < 0.5:
            texts = fl.Dataset.from_tensor_slices(text)
        else:
            words = pyarrow.array(text["w"].to_list(), pyarrow.list_(pyarrow.string()))
            texts = fl.Dataset.from_arrow(pyarrow.table({"t": text["t"], "w": words}))
        return fl.Dataset.zip(source, texts).map(lambda row, text: (*row, text["t"], text["w"]))

    def _statement(self):
        """One that runs on the first row, and leaves only values that an element can hold."""
        while True:
            chance, name = self._random.random(), f"v{len(self._values)}"
            if chance < 0.2:
                template = self._random.choice(CHANGES)
            elif self._plain and chance < 0.8:
                template = f"{name} = {self._random.choice(COMPILABLE)}"
            elif self._has_text and chance < 0.75:
                template = f"{name} = {self._random.choice(TEXTS)}"
            else:
                value = self._call() if chance < 0.55 else self._random.choice(NUMBERS)
                template = f"{name} = {value}"
            try:
                statement = self._filled(template)
                scope = {**NAMES, **copy.deepcopy(self._values)}
                if _may_be_huge(statement, scope):
                    continue
                with warnings.catch_warnings(action="error"), np.errstate(all="ignore"):
                    exec(statement, scope)
            except Exception:
                continue
            values = {key: scope[key] for key in [*self._values, name] if key in scope}
            if all(map(_is_leaf, values.values())):
                self._values = values
                return statement

    def _call(self):
        """A call of a NumPy function, with some of the parameters that its rule knows."""
        name, rule = self._random.choice(list(RULES.items()))
        arguments, by_keyword = [], False
        for parameter in rule.signature.parameters.values():
            if parameter.kind is parameter.VAR_POSITIONAL:
                arguments += ["<integer>"] * 2
            elif parameter.default is not parameter.empty and self._random.random() < 0.5:
                by_keyword = True
            else:
                by_keyword |= parameter.kind is parameter.KEYWORD_ONLY
                value = self._random.choice(ARGUMENTS.get(parameter.name, ["<any>"]))
                arguments.append(f"{parameter.name}={value}" if by_keyword else value)
        several = name in ("np.split", "np.nonzero", "np.shape")
        return f"{name}({', '.join(arguments)})" + "[-1]" * several

    def _filled(self, template):
        return re.sub(r"<([a-z]+)>", lambda hole: self._filled(self._choice(hole[1])), template)

    def _choice(self, kind):
        pick = self._random.choice
        if kind in CHOICES:
            choice = pick(CHOICES[kind])
            return f"({choice})" if kind == "number" else choice
        if kind in _COMPOUNDS and (kind not in _KINDS or self._random.random() < 0.5):
            return pick(_COMPOUNDS[kind])
        names = [name for name, value in self._values.items() if _KINDS[kind](value)]
        return pick(names + names[-2:] * 2)  # The newest are the likeliest.


def _is_number(value):
    return isinstance(value, int | float | complex | np.generic) and not _is_text(value)


def _is_text(value):
    return isinstance(value, str | bytes)


def _is_array(value):
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OSU"


def _is_words(value):
    is_sequence = isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim)
    return is_sequence and not _is_array(value) and all(map(_is_text, value))


def _is_list(value):
    return isinstance(value, list) and not any(map(_is_text, value))


def _is_leaf(value):
    if isinstance(value, list):
        return len(value) < 500 and all(map(_is_leaf, value))
    if isinstance(value, np.ndarray):
        return value.size < 500 and (_is_array(value) or _is_words(value))
    return _is_text(value) or (_is_number(value) and not (type(value) is int and value >= 2**63))


def _may_be_huge(statement, scope):
    """Whether a size or a power could come from an integer that is not small in every row."""
    grows = re.search(r"\*|<<|np\.(repeat|tile)", re.sub(r"\d\*\*", "", statement))
    names = re.findall(r"\b(?:v\d+|[a-etw])\b", statement)
    values = [scope.get(name) for name in names]
    if re.search(r"np\.(repeat|tile)|isqrt", statement):
        return bool(set(names[1:]) - {"d"})
    if re.search(r"\*\*|<<", statement) and re.search(r"int\(|len\(|2\*\*", statement):
        return True
    unbounded = (isinstance(value, list | str | bytes) or type(value) is int for value in values)
    return bool(
        grows and any(unbounded) and re.search(r"\*\*|<<|\*=|\d\*\*|\[.*\*|\* \[", statement)
    )


_KINDS = {
    "variable": lambda value: True,
    "any": lambda value: _is_number(value) or _is_array(value) or _is_list(value),
    "scalar": _is_number,
    "python": lambda value: type(value) in (bool, int, float),
    "array": _is_array,
    "sequence": lambda value: _is_list(value) or (_is_array(value) and value.ndim),
    "list": _is_list,
    "text": _is_text,
    "words": _is_words,
}
_COMPOUNDS = {
    "integer": expressions("d; d; int(d); d.astype(np.int8); (d > 0); <small>; len(e)"),
    "python": expressions(
        "int(<scalar>); float(<scalar>); bool(<scalar>); len(e); <scalar>.item()"
    ),
    "choice": expressions("""
        max(<scalar>, <number>); (<scalar> or <number>); (<scalar> if d > 0 else <scalar>)
    """),
    "list": expressions("<array>.tolist(); list(<array>)"),
    "words": ["<text>.split()"],
    "mask": expressions("(<array> > 0); (<array> != <scalar>); (e > 0)"),
    "slice": expressions("""
        :; ::-1; 1:; :<integer>; <integer>:; <small>:<integer>; ::2; <integer>::-1; ::<integer>
    """),
    "key": expressions("""
        <integer>; <small>; <slice>; <slice>; <mask>; None; ...; [0, 0]; [<integer>, 0]; <array>
    """),
}
