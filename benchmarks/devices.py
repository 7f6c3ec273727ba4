"""How much a copy to a GPU adds to a training step. It needs CUDA."""

import time

import numpy as np
import torch
from torch.utils.data import DataLoader

import feedline as fl

STEPS, BATCH = 100, 256


def milliseconds(start_pass):
    """For each step of matrix products. It waits for each result, as a loop that logs does."""
    weights, times = torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda"), []
    for _ in range(4):
        start = time.perf_counter()
        for images in start_pass():
            for _ in range(12):
                product = weights @ weights
            (product[0, 0] + images[0].sum()).item()
        times.append((time.perf_counter() - start) / STEPS * 1000)
    return min(times)


if __name__ == "__main__":
    images = np.ones((8 * BATCH, 224, 224, 3), np.uint8)
    batches = fl.Dataset.from_tensor_slices(images).repeat().batch(BATCH).take(STEPS).prefetch()
    pinning = DataLoader(
        batches.to_torch(), batch_size=None, num_workers=4, pin_memory=True, persistent_workers=True
    )
    resident = [next(iter(batches.to_torch("cuda")))] * STEPS
    ways = {
        "a batch that is on the GPU already": lambda: resident,
        '`to_torch("cuda")`': lambda: batches.to_torch("cuda"),
        "`to_torch()`, and `.cuda()` in the loop": lambda: (x.cuda() for x in batches.to_torch()),
        "a `DataLoader` with four workers and `pin_memory`": lambda: (
            x.cuda(non_blocking=True) for x in pinning
        ),
    }
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print("| batches of 39 MB from | ms a step |\n| --- | ---: |")
    for name, start_pass in ways.items():
        print(f"| {name} | {milliseconds(start_pass):.1f} |", flush=True)
