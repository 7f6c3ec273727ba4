import os

from benchmarks.workload import FEEDLINE, Workload
from benchmarks.workloads.imagenet import BATCH, MEAN, SIDE, STD, check, load

LOADER = "DataLoader"

WORKLOAD = Workload(
    "A folder of JPEGs of about 500x375 through torchvision's random resized crop, flip and "
    "normalise, in worker processes, shuffled, batch 64.",
    2048,
    load,
    check,
    {LOADER: 1.05},
)


def images_in(folder):
    from torchvision import datasets, transforms

    steps = [
        transforms.RandomResizedCrop(SIDE),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD),
    ]
    return datasets.ImageFolder(folder, transforms.Compose(steps))


@WORKLOAD.contender(FEEDLINE)
def feedline(folder, rows):
    import feedline as fl

    images = fl.Dataset.from_sequence(images_in(folder), executor="process")
    return images.shuffle().batch(BATCH).to_torch().__iter__


@WORKLOAD.contender(LOADER)
def torch_plain(folder, rows):
    from torch.utils.data import DataLoader

    workers = {"num_workers": os.cpu_count(), "persistent_workers": True}
    return DataLoader(images_in(folder), BATCH, shuffle=True, **workers).__iter__
