"""Cleaning and encoding text."""

import collections
import html
import random
import re
import string
import unicodedata
import zlib

import numpy as np

from benchmarks.corpus import on
from benchmarks.corpus.words import WORDS, paragraph, sentence

VOCAB = {word: index for index, word in enumerate(["<pad>", "<unk>", "<s>", "</s>", *WORDS[:3000]])}
STOPWORDS = frozenset(WORDS[:25])
CHARS = {char: index for index, char in enumerate(string.ascii_lowercase + " .,?!", 1)}
NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
URL, MENTION = re.compile(r"https?://\S+"), re.compile(r"@\w+")


def reviews(rng):
    texts = (f"{paragraph(rng)}<br /><br />{paragraph(rng)} 8/10" for _ in range(2000))
    return [{"text": text, "label": int(rng.integers(2))} for text in texts]


def posts(rng):
    extras = ["", " http://t.example/a1", " #Café", " &amp; so", "  sooooo", " @ann_b"]
    return [sentence(rng) + "".join(rng.choice(extras, 2)) for _ in range(4000)]


@on(reviews)
def standardize(row):
    text = row["text"].lower().replace("<br />", " ")
    return re.sub(f"[{re.escape(string.punctuation)}]", "", text), row["label"]


@on(posts)
def clean_post(text):
    text = MENTION.sub("@user", URL.sub("http", html.unescape(text)))
    text = re.sub(r"(.)\1{2,}", r"\1\1", text)
    return " ".join(text.split())


@on(posts)
def to_ascii(text):
    letters = unicodedata.normalize("NFD", text.strip().lower())
    plain = "".join(c for c in letters if unicodedata.category(c) != "Mn")
    return re.sub(r"[^a-z.!?]+", " ", re.sub(r"([.!?])", r" \1", plain))


@on(reviews)
def drop_stopwords(row):
    tokens = row["text"].lower().translate(NO_PUNCTUATION).split()
    return {"text": " ".join(t for t in tokens if t not in STOPWORDS), "label": row["label"]}


@on(reviews, pads=True)
def words_to_ids(row):
    ids = [VOCAB.get(word, VOCAB["<unk>"]) for word in row["text"].lower().split()]
    return np.array([VOCAB["<s>"], *ids, VOCAB["</s>"]]), row["label"]


@on(posts, pads=True)
def characters_to_ids(text):
    return [CHARS[char] for char in text.lower() if char in CHARS]


@on(posts)
def hashed_bigrams(text):
    tokens, counts = text.lower().split(), np.zeros(128, np.float32)
    for first, second in zip(tokens, tokens[1:], strict=False):  # noqa: RUF007
        counts[zlib.crc32(f"{first} {second}".encode()) % 128] += 1
    return counts


@on(reviews)
def quality_signals(row):
    tokens = row["text"].split()
    commonest = collections.Counter(tokens).most_common(1)[0][1]
    return {
        "words": len(tokens),
        "mean_length": sum(map(len, tokens)) / len(tokens),
        "repeated": commonest / len(tokens),
        "alphabetic": sum(c.isalpha() for c in row["text"]) / len(row["text"]),
    }


@on(posts, pads=True)
def utf8_ids(text):
    return np.frombuffer(text.encode("utf-8"), np.uint8).astype(np.int32) + 3


@on(reviews, draws=True)
def word_dropout(row):
    kept = [word for word in row["text"].split() if random.random() > 0.1]
    return " ".join(kept), row["label"]
