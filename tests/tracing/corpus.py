"""Sixty preprocessing functions of the kind that tutorials and training scripts hold.

They are written for their task, with no regard for what traces. `CORPUS` pairs each with its data.
"""

import functools
import json
import math
import re
import string
import unicodedata
import zlib

import numpy as np

CORPUS = []
ROWS = 200


def on(data):
    def register(function):
        CORPUS.append((function, data))
        return function

    return register


def passengers(rng):
    titles = ["Mr.", "Mrs.", "Miss.", "Dr.", "Mme."]
    surnames = ["Lindqvist", "O'Hara", "Żak", "van der Berg"]
    return {
        "name": [f"{rng.choice(surnames)}, {rng.choice(titles)} A" for _ in range(ROWS)],
        "sex": rng.choice(["male", "female"], ROWS).tolist(),
        "age": np.where(rng.random(ROWS) < 0.2, np.nan, rng.integers(1, 80, ROWS)),
        "fare": (rng.exponential(30, ROWS) * (rng.random(ROWS) < 0.9)).astype(np.float32),
        "pclass": rng.integers(1, 4, ROWS),
        "sibsp": rng.integers(0, 3, ROWS),
        "parch": rng.integers(0, 3, ROWS, np.int32),
        "embarked": rng.choice(["S", "C", "Q", ""], ROWS).tolist(),
        "cabin": rng.choice(["C85", "", "E46", "b42 "], ROWS).tolist(),
        "survived": rng.integers(0, 2, ROWS),
    }


def trips(rng):
    days, hours = rng.integers(1, 29, ROWS), rng.integers(0, 24, ROWS)
    return {
        "pickup": [f"2024-03-{d:02} {h:02}:15:00" for d, h in zip(days, hours, strict=True)],
        "lat1": rng.uniform(40, 41, ROWS),
        "lon1": rng.uniform(-74, -73, ROWS),
        "lat2": rng.uniform(40, 41, ROWS),
        "lon2": rng.uniform(-74, -73, ROWS),
        "hour": hours,
        "weekday": rng.integers(0, 7, ROWS),
        "miles": rng.exponential(3, ROWS).round(1),
        "seconds": rng.integers(0, 30, ROWS) * 60,
        "price": [f"${x:,.2f}" for x in rng.uniform(3, 1500, ROWS)],
    }


def clicks(rng):
    return {f"i{n}": rng.integers(-2, 50, ROWS).astype(np.float32) for n in range(13)}


def digits(rng):
    return rng.integers(0, 256, (ROWS, 8, 8), np.uint8), rng.integers(0, 10, ROWS)


def photos(rng):
    return rng.integers(0, 256, (ROWS, 12, 12, 3), np.uint8), rng.integers(0, 10, ROWS)


def boxes(rng):
    return {"box": rng.uniform(-20, 660, (ROWS, 4)), "width": np.full(ROWS, 640)}


def signals(rng):
    return (rng.standard_normal((ROWS, 32)) * (rng.random((ROWS, 1)) < 0.9)).astype(np.float32)


def reviews(rng):
    words = ["the", "Film", "was", "GREAT!", "awful,", "<br />", "not", "a", "café", "10/10", ""]
    texts = [" ".join(rng.choice(words, rng.integers(0, 14))) for _ in range(ROWS)]
    return texts, rng.integers(1, 6, ROWS)


def lines(rng):
    kinds = rng.choice(["Iris-setosa", "Iris-virginica"], ROWS)
    return [f"{rng.uniform(4, 8):.1f},{rng.uniform(2, 4):.1f},{kind}\n" for kind in kinds]


def paths(rng):
    return [f"data/{rng.choice(['cats', 'dogs'])}/{n}.JPG".encode() for n in range(ROWS)]


def token_rows(rng):
    return rng.integers(1, 100, (ROWS, 16)) * (np.arange(16) < rng.integers(0, 17, (ROWS, 1)))


def documents(rng):
    return [json.dumps({"text": "ab" * n, "stars": n % 5}) for n in range(ROWS)]


# Tables

PORTS = {"S": 0, "C": 1, "Q": 2}
MEANS = {"age": 29.7, "fare": 32.2}
DEVIATIONS = {"age": 14.5, "fare": 49.7}
CLASS_WEIGHTS = np.array([0.8, 1.3], np.float32)
AGE_EDGES = [12, 18, 35, 60]


@on(passengers)
def fill_age(row):
    if np.isnan(row["age"]):
        row["age"] = 28.0
    return row


@on(passengers)
def age_group(row):
    age = row["age"]
    if age < 13:
        return "child"
    elif age < 20:  # noqa: RET505
        return "teen"
    elif age < 65:
        return "adult"
    else:
        return "senior"


@on(passengers)
def encode_sex(row):
    return {**row, "sex": 1 if row["sex"] == "female" else 0}


@on(passengers)
def family(row):
    size = row["sibsp"] + row["parch"] + 1
    return {"size": size, "alone": int(size == 1), "small": 2 <= size <= 4}


@on(passengers)
def split_label(row):
    label = row.pop("survived")
    return row, label


@on(passengers)
def standardise_columns(row):
    for name in MEANS:
        row[name] = (row[name] - MEANS[name]) / DEVIATIONS[name]
    return row


@on(passengers)
def port_id(row):
    return PORTS.get(row["embarked"], len(PORTS))


@on(passengers)
def title(row):
    word = row["name"].split(",")[1].split(".")[0].strip()
    return word if word in ("Mr", "Mrs", "Miss") else "Other"


@on(passengers)
def deck(row):
    return row["cabin"][0].upper() if row["cabin"] else "U"


@on(passengers)
def feature_vector(row):
    age = 30.0 if math.isnan(row["age"]) else row["age"]
    features = [age / 100, math.log1p(row["fare"]), row["pclass"] == 1, row["sex"] == "male"]
    return np.array(features, dtype=np.float32), row["survived"]


@on(passengers)
def sample_weight(row):
    return row["fare"], row["survived"], CLASS_WEIGHTS[row["survived"]]


@on(passengers)
def bucketise_age(row):
    return np.digitize(row["age"], AGE_EDGES)


@on(passengers)
def women_and_children(row):
    return (row["sex"] == "female" or row["age"] < 16) and not row["pclass"] > 2


@on(passengers)
def crossed_feature(row):
    return f"{row['sex']}_{row['pclass']}"


@on(passengers)
def hashed_feature(row):
    return zlib.crc32(row["cabin"].encode()) % 100


@on(passengers)
def numeric_only(row):
    return {name: float(value) for name, value in row.items() if not isinstance(value, str)}


def radians(row, *names):
    return [math.radians(row[name]) for name in names]


@on(trips)
def haversine(row):
    lat1, lon1, lat2, lon2 = radians(row, "lat1", "lon1", "lat2", "lon2")
    across = math.cos(lat1) * math.cos(lat2) * math.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371 * math.asin(math.sqrt(math.sin((lat2 - lat1) / 2) ** 2 + across))


@on(trips)
def cyclic_hour(row):
    angle = 2 * math.pi * row["hour"] / 24
    return {"sin": np.sin(angle), "cos": np.cos(angle), "weekend": row["weekday"] in (5, 6)}


@on(trips)
def speed(row):
    if row["seconds"] == 0:
        return 0.0
    return min(row["miles"] / (row["seconds"] / 3600), 80.0)


@on(trips)
def rush_hour(row):
    return row["weekday"] < 5 and (7 <= row["hour"] < 10 or 16 <= row["hour"] < 19)


@on(trips)
def parse_price(row):
    return round(float(row["price"].lstrip("$").replace(",", "")))


@on(trips)
def parse_time(row):
    date, time = row["pickup"].split(" ")
    return {"day": int(date[-2:]), "hour": int(time[:2])}


@on(trips)
def grid_cell(row):
    return int((row["lat1"] - 40) * 20) * 20 + math.floor((row["lon1"] + 74) * 20)


@on(trips)
def checked_distance(row):
    if row["miles"] > 12:
        raise ValueError(f"A trip of {row['miles']} miles is not plausible.")
    return abs(row["lat2"] - row["lat1"]) + abs(row["lon2"] - row["lon1"])


@on(trips)
def price_or_zero(row):
    try:
        return float(row["price"][1:])
    except ValueError:
        return 0.0


@on(clicks)
def log_counts(row):
    return {name: np.log(value + 1) if value > 0 else 0.0 for name, value in row.items()}


@on(clicks)
def clipped_vector(row):
    return np.stack([max(row[name], 0) / 50 for name in sorted(row)]).astype(np.float32)


# Images

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@on(digits)
def scale_and_flatten(image, label):
    return image.reshape(-1).astype("float32") / 255.0, label


@on(digits)
def add_channel(image, label):
    return np.expand_dims(image / 127.5 - 1, -1), np.int32(label)


@on(digits)
def one_hot_by_assignment(image, label):
    target = np.zeros(10, dtype=np.float32)
    target[label] = 1.0
    return image, target


@on(digits)
def smooth_labels(image, label, smoothing=0.1):
    return image, np.eye(10)[label] * (1 - smoothing) + smoothing / 10


@on(digits)
def pad_to_twelve(image, label):
    return np.pad(image, 2), label


@on(digits)
def binarise(image, label):
    image[image < 128] = 0
    image[image >= 128] = 1
    return image, label % 2 == 0


@on(digits)
def to_three_channels(image, label):
    return np.repeat(image[..., np.newaxis], 3, axis=-1), label


@on(digits)
def average_pool(image, label):
    return image.reshape(4, 2, 4, 2).mean(axis=(1, 3)), label


@on(photos)
def imagenet_normalise(image, label):
    image = (image / 255.0 - MEAN) / STD
    return image.transpose(2, 0, 1).astype(np.float32), label


@on(photos)
def greyscale(image, label):
    return image.astype(np.float32) @ LUMA, label


def centre_crop(image, label, size):
    height, width = image.shape[:2]
    top, left = (height - size) // 2, (width - size) // 2
    return image[top : top + size, left : left + size], label


on(photos)(functools.partial(centre_crop, size=8))


@on(photos)
def caffe_preprocess(image, label):
    image = image[..., ::-1].astype(np.float32)
    image[..., 0] -= 103.939
    image[..., 1] -= 116.779
    image[..., 2] -= 123.68
    return image, label


@on(photos)
def patches(image, label):
    grid = image.reshape(3, 4, 3, 4, 3).swapaxes(1, 2)
    return grid.reshape(9, -1), label


@on(photos)
def rotation_task(image, label):
    turns = label % 4
    return np.rot90(image, turns), turns


@on(boxes)
def centre_format(row):
    x1, y1, x2, y2 = np.clip(row["box"], 0, row["width"]) / row["width"]
    return np.array([(x1 + x2) / 2, (y1 + y2) / 2, max(0.0, x2 - x1), max(0.0, y2 - y1)])


# Signals

PROJECTION = np.linspace(-1, 1, 32 * 4, dtype=np.float32).reshape(32, 4)


@on(signals)
def unit_length(x):
    norm = np.linalg.norm(x)
    return x / norm if norm > 0 else x


@on(signals)
def min_max_in_place(x):
    x -= x.min()
    x /= max(x.max(), 1e-8)
    return x


@on(signals)
def pre_emphasis(x):
    return np.append(x[0], x[1:] - 0.97 * x[:-1])


@on(signals)
def mu_law(x, mu=255):
    x = np.clip(x, -1, 1)
    companded = np.sign(x) * np.log1p(mu * np.abs(x)) / np.log1p(mu)
    return ((companded + 1) / 2 * mu + 0.5).astype(np.int64)


@on(signals)
def project(x):
    return np.tanh(x @ PROJECTION), np.diff(x)[-4:]


@on(signals)
def spectrum(x):
    return np.abs(np.fft.rfft(x * np.hanning(32)))


# Text

VOCABULARY = {word: n for n, word in enumerate(["<pad>", "<unk>", "the", "film", "was", "not"])}
STOP_WORDS = {"the", "a", "was"}
SPECIES = ["Iris-setosa", "Iris-versicolor", "Iris-virginica"]
TAGS = re.compile(r"<[^>]+>")
MAX_LENGTH = 8


@on(reviews)
def clean_text(text, stars):
    text = TAGS.sub(" ", text.lower())
    return text.translate(str.maketrans("", "", string.punctuation)).strip(), int(stars >= 4)


@on(reviews)
def text_statistics(text, stars):
    return {"length": len(text), "words": len(text.split()), "excited": "!" in text}


@on(reviews)
def token_ids(text, stars):
    ids = [VOCABULARY.get(word, 1) for word in text.lower().split()][:MAX_LENGTH]
    return ids + [0] * (MAX_LENGTH - len(ids)), stars - 1


@on(reviews)
def drop_stop_words(text, stars):
    return " ".join(word for word in text.split() if word not in STOP_WORDS)


@on(reviews)
def prompt(text, stars):
    answer = "positive" if stars > 3 else "negative" if stars < 3 else "neutral"
    return "Review: " + text.strip()[:40] + "\nSentiment: " + answer


@on(reviews)
def strip_accents(text, stars):
    letters = unicodedata.normalize("NFD", text)
    return "".join(c for c in letters if unicodedata.category(c) != "Mn")


@on(reviews)
def bag_of_words(text, stars):
    counts = np.zeros(len(VOCABULARY))
    for word in text.lower().split():
        counts[VOCABULARY.get(word, 1)] += 1
    return counts


@on(lines)
def parse_line(line):
    fields = line.strip().split(",")
    return [float(field) for field in fields[:-1]], SPECIES.index(fields[-1])


@on(paths)
def label_from_path(path):
    path = path.decode("utf-8")
    return path.split("/")[-2] == "dogs", path.lower().endswith((".jpg", ".jpeg"))


@on(documents)
def parse_json(line):
    document = json.loads(line)
    return document["text"], document["stars"]


@on(token_rows)
def next_token_pairs(ids):
    labels = ids[1:].copy()
    labels[labels == 0] = -100
    return {"input_ids": ids[:-1], "attention_mask": (ids[:-1] != 0).astype(int), "labels": labels}


@on(token_rows)
def add_special_tokens(ids):
    ids = np.concatenate([[101], ids[ids != 0], [102]])
    return np.pad(ids, (0, 18 - len(ids)))
