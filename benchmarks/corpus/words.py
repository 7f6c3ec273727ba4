"""Made-up prose, whose words have Zipf's distribution."""

import numpy as np

_rng = np.random.default_rng(0)
_letters = list("etaoinshrdlucmfwypg")
WORDS = list(dict.fromkeys("".join(_rng.choice(_letters, n)) for n in _rng.poisson(4, 6000) + 1))
_weights = np.cumsum(1 / np.arange(1, len(WORDS) + 1))


def words(rng, count):
    return [WORDS[i] for i in np.searchsorted(_weights, rng.random(count) * _weights[-1])]


def sentence(rng, least=4, most=18):
    return " ".join(words(rng, rng.integers(least, most))).capitalize() + rng.choice(list("..?!"))


def paragraph(rng, most=6):
    return " ".join(sentence(rng) for _ in range(rng.integers(1, most)))
