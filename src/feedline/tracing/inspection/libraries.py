"""What the analysis of effects assumes of the installed packages whose code it does not follow."""

import sys
import types
from typing import Any

from feedline.base.errors import is_own_file
from feedline.tracing.inspection.attributes import attribute
from feedline.tracing.inspection.bytecode import is_standard
from feedline.tracing.inspection.call_frames import Arguments, Candidates
from feedline.tracing.inspection.hidden_state import SEED_KEYWORDS, ancestors, short_name

_OPAQUE_PACKAGES = frozenset(
    "PIL datasets jax numpy pandas polars pyarrow scipy sklearn tensorflow torch".split()
)
"""Large libraries whose code is not followed. A call there draws if it lacks a seed argument."""
_PIXEL_KERNELS = tuple(
    f"torchvision.transforms.{name}" for name in ("functional", "_functional", "v2.functional")
)
"""These dispatch through one table, so following any of them would reach them all."""
_TOKENIZERS = "transformers.tokenization_"
"""Tokenizers draw nothing. Following them would use up the budget for a collator's own code."""
_DATASET_WRAPPERS = "torch.utils.data.dataset"  # `Subset`, `ConcatDataset` and the like.
_ON_GLOBAL_GENERATORS = frozenset({"pandas", "sklearn", "torch", "torchvision"})
_RANDOM_NAME_PARTS = ("permut", "random", "sample", "shuffle", "split")
_DRAWING_METHODS = {"sample", "rsample", "rvs"}
_DRAWING_TENSOR_METHODS = {
    *"bernoulli_ cauchy_ exponential_ geometric_ log_normal_ normal_ random_ uniform_".split(),
    *("bernoulli", "multinomial"),
}
DRAWING_METHODS = frozenset(_DRAWING_METHODS | _DRAWING_TENSOR_METHODS)
"""Methods of tables, distributions and tensors that use a global generator unless seeded."""
_SELF_SEEDING = {"albumentations.BaseCompose", "albumentations.BasicTransform"}


def is_opaque(function: types.FunctionType) -> bool:
    """Whether a function is of the standard library, feedline, or a library that is not entered."""
    file, module = function.__code__.co_filename, function.__module__ or ""
    if is_standard(file) or is_own_file(file) or module.startswith((*_PIXEL_KERNELS, _TOKENIZERS)):
        return True
    return module.partition(".")[0] in _OPAQUE_PACKAGES and module != _DATASET_WRAPPERS


def is_given(seed: Candidates | None) -> bool:
    """Whether an argument is passed, and can't be `None`."""
    return bool(seed) and not any(option.value is None for option in seed or ())


def method_draws(name: str, arguments: Arguments) -> bool:
    """Whether a call of an unknown object's method is likely to be an unseeded draw."""
    if name not in DRAWING_METHODS:
        return False
    # With a population and a count, `sample` is the method of a `random.Random`.
    if name == "sample" and (len(arguments.positional) > 1 or "k" in arguments.keywords):
        return False
    return not any(is_given(arguments.keywords.get(keyword)) for keyword in SEED_KEYWORDS)


def method_uses_global_generator(name: str) -> bool:
    """An unknown `sample` may be that of a Polars table, which has a generator of its own."""
    return name != "sample" or "polars" not in sys.modules


def function_draws(function: Any, arguments: Arguments) -> bool:
    """Whether a function takes a seed, as `DataFrame.sample` does, and is given none."""
    code, name = function.__code__, short_name(function)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    given = dict(zip(names[: code.co_argcount], arguments.positional, strict=False))
    given |= arguments.keywords
    if name.startswith("torchvision.gaussian_noise") or name in ("torch.sample", "torch.rsample"):
        return True
    if name.startswith("torch.dropout"):
        return "training" not in given
    sounds_random = any(part in function.__name__ for part in _RANDOM_NAME_PARTS)
    keywords = SEED_KEYWORDS - {"key"} if sounds_random else {"random_state"}
    seeds = keywords.intersection(names)
    is_ordered = [option.value is False for option in given.get("shuffle", ())] == [True]
    if not seeds or is_ordered or function.__name__ == "__init__":
        return False
    return not any(is_given(given.get(name)) for name in seeds)


def function_uses_global_generator(function: Any) -> bool:
    return short_name(function).partition(".")[0] in _ON_GLOBAL_GENERATORS


def seeds_itself(cls: Any) -> bool:
    """Whether a class makes generators for each instance, from its `seed` or from the system."""
    return issubclass(type(cls), type) and not _SELF_SEEDING.isdisjoint(ancestors(cls))


def is_model_in_evaluation(module: Any) -> bool:
    """Whether a PyTorch module is in `eval()` mode, and no transform: those draw in either mode."""
    is_transform = any(".transforms" in f"{cls.__module__}" for cls in type(module).__mro__)
    return attribute(module, "training") is False and not is_transform
