"""Each rule for strings and lists, on text from arrays and from files."""

import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from tests.searches import scaled
from tests.tracing.oracle import assert_same, bodies, define, expressions

# Of two strings `t` and `u`, and an index `i`.
BODIES = expressions(r"""
    t.lower(); t.upper(); t.title(); t.casefold(); t.strip(); t.lstrip("a "); t.rstrip("é")
    t.zfill(i); t.replace("a", "bb"); t.replace(u, "-"); t.replace("", "."); t.removeprefix("a")
    t.center(5, "*"); t.startswith("a"); t.endswith(("a", "b")); t.startswith(u); t.isdigit()
    t.isspace(); t.isalpha(); t.find("b"); t.index(u); t.count("a"); len(t); "a" in t; u in t
    t in "abc"; t not in ("a", ""); t.split(); t.split(","); t.split(" ", 1); t.split(maxsplit=i)
    t.rsplit(","); t.splitlines(); t.partition(","); t.split()[0]; t.split(",")[i]; t.split()[1:]
    t.split()[:i]; t.split()[::-1]; t + u; "<" + t + ">"; t * i; t[0]; t[i]; t[1:]; t[:i]; t[::-1]
    t == u; t < "b"; t != ""; t.encode(); t.encode().decode("ascii"); t.encode("utf-16")
    t.encode()[0]; t.encode().split(); t.encode().strip(); t.encode().upper(); len(t.encode())
    b"a" in t.encode(); str(t.encode(), "utf-8"); int(t); float(t); int(t, 16); bool(t); ord(t[0])
    t or "none"; t if i else u; min(t, u); f"{t!r:>{i + 5}} {u}"; "%s=%s" % (t, i)
    "{a}".format(a=t); "-".join([t, u]); u.join(t.split()); IDS[t]; IDS.get(t, -1); IDS.get(t, 0.5)
    IDS.get(t) is None; t in IDS; WORDS.index(t); t in WORDS; {"a": "x", "b": "y"}.get(t, u)
    t in {"a", "b"}; str.lower(t); isinstance(t, str); DIGITS.sub("#", t); DIGITS.findall(t)
    re.split(r"\W+", t); re.sub("A", u, t, flags=re.I); bool(DIGITS.search(t))
    re.match("a", t) is None; re.search(r"(a)(b)?", t).group(1); [len(w) for w in t.split()]
    [w.upper() for w in t.split() if w != u]; [IDS.get(c, 9) for c in t]
    list(map(float, t.split(","))); list(filter(None, t.split(","))); list(t); sorted(t.split())
    sum(len(w) for w in t.split()); max(map(len, t.split())); any(w in WORDS for w in t.split())
    all(c.isdigit() for c in t); u in t.split(); t.split() == ["a"]; t.split().count("a")
    ["<s>"] + t.split() + [u]; t.split() + u.split(); "".join(reversed(t)); not t.split()
    np.array([len(w) for w in t.split()], np.int8); np.sum([float(len(w)) for w in t.split()])
    [w if len(w) > 1 else t for w in t.split()]; ["".join(c * 2 for c in w) for w in t.split()]
    [sum(w == x for x in u.split()) for w in t.split()]; [i for w in t.split()]; [t, u]
    (t + "%s") % SINGLE; "{{{}}} {:>3} {a:03d}{}".format(t, u, 1.5, a=i); "{1}{0!r}".format(t, u)
    "{a}: {b}".format_map({"a": t, "b": i, "c": np.ones(2) * i}); t.format_map({"a": u})
    "{a:{b}}".format(a=t, b=i + 3); "no field".format(t); html.unescape(t + "&amp")
    struct.unpack(">Bc", t.encode()); struct.unpack("<e", t.encode()[:2])[0] > 1
    copy.deepcopy({"words": t.split(), "ids": IDS, "t": (t, 1)})
""") + bodies("""
    words = t.split()
    sizes = map(len, words)
    words.append(os.path.basename(u))
    return sum(sizes)

    ids = [IDS.get(word, 9) for word in t.split()][:2]
    padded = np.zeros(2, np.int64)
    padded[: len(ids)] = ids
    return padded

    seen = set()
    if i > 0:
        seen.add(1)
    return f"{t}{len(seen)}"

    stop = set(WORDS)
    return [word for word in t.split() if word not in stop]

    row = {"words": t.split(), "known": WORDS}
    shallow, deep = copy.copy(row), copy.deepcopy(row)
    row["words"].append(u)
    deep["known"].append(t)
    shallow["known"] = i
    return row["words"], shallow, deep

    first, second = t.split(",")
    return second, first

    a, b = map(len, t.split())
    return a + b

    words = t.split()
    alias = words
    words.append(u)
    words.insert(0, "first")
    alias += ["last"]
    return words

    found = re.fullmatch(r"(a+)(.*)", t)
    if found is None:
        return "", t
    return found.groups()
""")

PIECES = ["a", "b", "A", "1", "2.5", " ", " ", ",", "é", "ß", "\t", "\n", "\x1c", "\u00a0", "\0"]
STRINGS = st.one_of(
    *(st.lists(st.sampled_from(x), max_size=5).map("".join) for x in (PIECES, PIECES[:8]))
)


def sources(rows):
    t, u, i = map(list, zip(*rows, strict=True))
    from_arrow = fl.Dataset.from_arrow(pyarrow.table({"t": t, "u": u, "i": i}))
    return fl.Dataset.from_tensor_slices((t, u, i)), from_arrow.map(lambda row: (*row.values(),))


@pytest.mark.parametrize("body", BODIES)
def test_it_is_vectorised(body):
    traced = sources([("a", "b", 0)])[0].map(define("t, u, i", body))
    assert traced.explain().endswith("vectorised"), traced.explain()


@pytest.mark.parametrize("body", BODIES)
@settings(max_examples=scaled(10))
@given(rows=st.lists(st.tuples(STRINGS, STRINGS, st.integers(-2, 3)), min_size=3, max_size=8))
def test_values_dtypes_shapes_and_errors_are_identical(body, rows):
    for source in sources(rows):
        assert_same(source, define("t, u, i", body))


@pytest.mark.parametrize(
    "body", expressions("t == 'a'; t in ('a', 'b'); IDS.get(t, 0); t in IDS; 'a' in t.split()")
)
def test_comparing_bytes_with_str_is_an_error(body):
    with pytest.raises(TypeError, match="compares bytes with str"):
        list(fl.Dataset.from_tensor_slices([b"a"]).map(define("t", body)))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("kept = []\n[kept.append(w) or 1 for w in t.split()]\nreturn len(kept)", "has effects"),
        ("seen = set()\n[seen.add(1) or w for w in t.split()]\nreturn len(seen)", "has effects"),
        ("ones = zip([1], [1])\nreturn [w for w in t.split() if ones]", "such as an iterator"),
        ("a = b = [u]\na += t.split()\nreturn b", "extends a list in place"),
        ("words = map(len, t.split())\nreturn sum(words), sum(words)", "uses an iterator twice"),
        ("for w in t.split():\n    i += 1\nreturn i", "length may differ"),
    ],
)
def test_what_a_trace_could_get_wrong_runs_per_element(body, reason):
    assert reason in sources([("a", "b", 0)])[0].map(define("t, u, i", body)).explain()
