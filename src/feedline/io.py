"""Parsing, decoding and writing records. Inside `map`, the parsers run on whole blocks."""

from typing import TYPE_CHECKING

from feedline.base.porting import no_attribute
from feedline.formats.tf_record.writer import TFRecordOptions, TFRecordWriter
from feedline.functions.csv_lines import decode_csv
from feedline.functions.decoding import decode_raw, read_file
from feedline.functions.example.features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    VarLenFeature,
)
from feedline.functions.example.inference import infer_features, infer_sequence_features
from feedline.functions.example.parsing import (
    parse_example,
    parse_single_example,
    parse_single_sequence_example,
)
from feedline.functions.example.serializing import serialize_example
from feedline.functions.image.decoding.decoders import decode_image, decode_jpeg, decode_png
from feedline.functions.sound import decode_wav

__all__ = [
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "RaggedFeature",
    "TFRecordOptions",
    "TFRecordWriter",
    "VarLenFeature",
    "decode_csv",
    "decode_image",
    "decode_jpeg",
    "decode_png",
    "decode_raw",
    "decode_wav",
    "infer_features",
    "infer_sequence_features",
    "parse_example",
    "parse_single_example",
    "parse_single_sequence_example",
    "read_file",
    "serialize_example",
]

if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.

    def __getattr__(name: str) -> object:
        raise no_attribute(__name__, name)
