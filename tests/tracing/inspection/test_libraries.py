"""Saving reports the draws that PyTorch, torchvision and albumentations make in the consumer."""

import warnings

import pytest

import feedline as fl
from feedline.tracing.effects import Effects

torch = pytest.importorskip("torch")


class Pictures(torch.utils.data.Dataset):
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return self.transform(torch.zeros(3, 8, 8)), index


def assert_saving_tells(transform, *, draws):
    pictures, data = Pictures(transform), torch.utils.data
    for dataset in (
        fl.Dataset.range(3).map(transform),
        fl.Dataset.from_sequence(pictures),
        fl.Dataset.from_sequence(data.Subset(data.ConcatDataset([pictures] * 2), [0, 4])),
    ):
        with warnings.catch_warnings(record=True, action="always") as caught:
            iter(dataset).state_dict()
        assert [x.category for x in caught] == [fl.CheckpointWarning] * draws


class Rotation(torch.nn.Module):
    def forward(self, image):
        return image * float(torch.empty(1).uniform_(-1.0, 1.0).item())


class Mixing(torch.nn.Module):
    weights = torch.distributions.Beta(1.0, 1.0)

    def forward(self, image):
        return image * self.weights.sample(())


@pytest.mark.parametrize(
    ("transform", "draws"),
    [
        (Rotation(), True),
        (Mixing(), True),
        (torch.nn.Sequential(torch.nn.ReLU(), Rotation()), True),
        (torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Dropout()), True),
        (torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Dropout()).eval(), False),
        (lambda image: torch.nn.functional.dropout(image), True),
        (lambda image: torch.nn.functional.dropout(image, training=False), False),
    ],
)
def test_plain_pytorch(transform, draws):
    assert_saving_tells(transform, draws=draws)


@pytest.mark.parametrize("version", ["torchvision.transforms", "torchvision.transforms.v2"])
def test_torchvision(version):
    library = pytest.importorskip(version)
    fixed = [library.Resize(8), library.CenterCrop(4), library.Normalize([0], [1])]
    assert_saving_tells(library.Compose(fixed), draws=False)
    assert_saving_tells(torch.nn.Sequential(*fixed, library.RandomCrop(2)).eval(), draws=True)
    last = [library.RandomRotation(9), library.GaussianBlur(3), library.RandomChoice(fixed)]
    if version.endswith("v2"):
        last += [library.GaussianNoise(), library.MixUp(num_classes=2)]
    for transform in (library.RandomResizedCrop(4), library.RandAugment(), *last):
        assert_saving_tells(library.Compose([*fixed, transform]), draws=True)


def test_albumentations(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    with warnings.catch_warnings(action="ignore"):
        library = pytest.importorskip("albumentations")
    compose = library.Compose([library.Resize(4, 4), library.HorizontalFlip()])
    assert_saving_tells(lambda x: compose(image=x)["image"], draws=True)

    def made_in_the_call(x):
        return library.Compose([library.HorizontalFlip()])(image=x)

    def seeded_in_the_call(x, index):
        return library.Compose([library.HorizontalFlip()], seed=index)(image=x)

    # The system seeds the first, so that not even a worker could key its draws.
    assert Effects(made_in_the_call).finding_besides_generators is not None
    assert Effects(seeded_in_the_call).finding is None
