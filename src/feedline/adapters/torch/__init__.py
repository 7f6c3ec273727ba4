"""A dataset as PyTorch's `IterableDataset`, with a `DataLoader` or without."""

from feedline.adapters.torch.dataset import TorchDataset

__all__ = ["TorchDataset"]
