"""Point clouds, boxes and keypoints."""

import math
import random

import numpy as np

from benchmarks.corpus import on

ANCHORS = np.array([[10, 13], [16, 30], [33, 23], [30, 61], [62, 45], [59, 119]], np.float32)
MIRRORED_JOINTS = [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]


def clouds(rng):
    return list(rng.normal(size=(400, 1024, 3)).astype(np.float32))


def scans(rng):
    return [rng.normal(0, 20, (n, 4)).astype(np.float32) for n in rng.integers(800, 2000, 300)]


def scenes(rng):
    def scene(count):
        corners = rng.uniform(0, 300, (count, 2))
        boxes = np.hstack([corners, corners + rng.uniform(1, 180, (count, 2))]).astype(np.float32)
        return {"boxes": boxes, "width": 640, "height": 480}

    return [scene(count) for count in rng.integers(1, 15, 2000)]


def annotated(rng):
    def annotation(box):
        return {"bbox": box, "category_id": int(rng.integers(80)), "iscrowd": rng.random() < 0.05}

    boxes = (rng.uniform(1, 200, (count, 4)).tolist() for count in rng.integers(1, 12, 1500))
    return [{"annotations": list(map(annotation, each))} for each in boxes]


def poses(rng):
    return list(rng.uniform(0, 64, (600, 17, 2)).astype(np.float32))


@on(clouds)
def unit_sphere(points):
    points = points - np.mean(points, axis=0)
    return points / np.max(np.sqrt(np.sum(points**2, axis=1)))


@on(clouds)
def extent(points):
    low = [min(points[:, axis]) for axis in range(3)]
    high = [max(points[:, axis]) for axis in range(3)]
    return np.array(high) - np.array(low)


@on(clouds, draws=True)
def rotate_and_jitter(points):
    angle = np.random.uniform(0, 2 * np.pi)
    cos, sin = np.cos(angle), np.sin(angle)
    turned = points @ np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])
    return (turned + np.clip(0.01 * np.random.randn(*points.shape), -0.05, 0.05)).astype("float32")


@on(clouds)
def occupancy(points):
    cells = np.clip((points + 4) * 2, 0, 15).astype(int)
    grid = np.zeros((16, 16, 16), np.float32)
    grid[cells[:, 0], cells[:, 1], cells[:, 2]] = 1
    return grid


@on(clouds)
def farthest_points(points):
    chosen, distances = [0], np.full(len(points), np.inf)
    for _ in range(15):
        distances = np.minimum(distances, ((points - points[chosen[-1]]) ** 2).sum(-1))
        chosen.append(distances.argmax())
    return points[chosen]


@on(scans, draws=True)
def resample(scan):
    return scan[np.random.choice(len(scan), 1024, replace=len(scan) < 1024), :3]


@on(scans, pads=True)
def within_range(scan):
    x, y = scan[:, 0], scan[:, 1]
    return scan[(x > 0) & (x < 50) & (np.abs(y) < 30)]


@on(scans, pads=True)
def to_spherical(scan):
    depth = np.linalg.norm(scan[:, :3], axis=1)
    return np.stack([depth, np.arctan2(scan[:, 1], scan[:, 0]), np.arcsin(scan[:, 2] / depth)], 1)


@on(scenes, pads=True)
def to_centres(row):
    x0, y0, x1, y1 = row["boxes"].T
    centred = np.stack([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0], axis=-1)
    return centred / np.array([row["width"], row["height"]] * 2, np.float32)


@on(scenes, draws=True, pads=True)
def maybe_flip_boxes(row):
    boxes = row["boxes"].copy()
    if random.random() < 0.5:
        boxes[:, [0, 2]] = row["width"] - boxes[:, [2, 0]]
    return boxes


@on(scenes, pads=True)
def best_anchors(row):
    sizes = (row["boxes"][:, 2:] - row["boxes"][:, :2])[:, None]
    shared = np.minimum(sizes, ANCHORS).prod(-1)
    return (shared / (sizes.prod(-1) + ANCHORS.prod(-1) - shared)).argmax(1)


@on(annotated, pads=True)
def detection_targets(row):
    objects = [each for each in row["annotations"] if not each["iscrowd"]]
    boxes = np.array([each["bbox"] for each in objects], np.float32).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return {"boxes": boxes, "labels": np.array([each["category_id"] for each in objects], int)}


@on(poses)
def heatmaps(joints):
    maps, grid = np.zeros((len(joints), 32, 32), np.float32), np.arange(32)
    for index, (x, y) in enumerate(joints / 2):
        maps[index] = np.exp(-((grid - x) ** 2 + (grid[:, None] - y) ** 2) / 8)
    return maps


@on(poses)
def mirrored_pose(joints):
    centred = (joints - (joints[11] + joints[12]) / 2)[MIRRORED_JOINTS] * [-1, 1]
    return centred / (math.hypot(*(joints[5] - joints[12])) + 1e-6)
