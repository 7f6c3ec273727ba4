"""The objects that stand for arrays, strings, lists and datasets while a function is traced."""
