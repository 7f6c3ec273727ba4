"""Parsing and writing tf.Example and SequenceExample."""
