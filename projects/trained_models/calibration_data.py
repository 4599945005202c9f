"""The image sets that packaged calibrations are fitted and measured on, and a cache of their features."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

import haa_plugin
from haa_plugin.datasets import benchmarks
from haa_plugin.datasets.splitting import split_validation_identities
from haa_plugin.datasets.synthetic import renderer
from haa_plugin.io.image import read_image
from haa_plugin.transforms import corruptions

MARKET_HOLDOUT_COUNT = 50
CUHK03_SECOND_PAIR_FIRST_PID = 843
BATCH_SIZE = 64


class Record(NamedTuple):
    """An image file or an RGB array. In an unlabeled set, ``camera`` names the kind of image."""

    image: Path | np.ndarray
    pid: str = ""
    camera: str = ""


class FeatureSet(NamedTuple):
    """(N, D) features with their (N,) labels and median torso brightness."""

    features: np.ndarray
    pids: np.ndarray
    cameras: np.ndarray
    brightness: np.ndarray

    def select(self, rows: np.ndarray) -> "FeatureSet":
        return FeatureSet(*(column[rows] for column in self))


def list_images(directory: Path) -> list[Path]:
    paths = sorted(path for path in directory.rglob("*") if path.suffix in (".jpg", ".png"))
    if not paths:
        raise SystemExit(f"{directory}: expected .jpg or .png images, found none")
    return paths


def select_frames(records: Iterable[Record], per_camera: int, per_identity: int) -> list[Record]:
    """Keep evenly spaced images of each identity and camera, and fill ``per_identity`` camera by camera."""
    groups: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        groups[record.pid][record.camera].append(record)
    selected = []
    for cameras in groups.values():
        identity_records = []
        for frames in cameras.values():
            indices = np.linspace(0, len(frames) - 1, min(per_camera, len(frames))).round().astype(int)
            identity_records += [frames[index] for index in indices]
        selected += identity_records[:per_identity]
    return selected


def list_market1501_holdout(root: Path) -> list[Record]:
    splits = split_validation_identities(benchmarks.read_market1501(root), MARKET_HOLDOUT_COUNT)
    samples = sorted({*splits.query, *splits.gallery}, key=lambda sample: sample.path)
    return select_frames((Record(Path(s.path), str(s.pid), str(s.camera)) for s in samples), 3, 18)


def list_market1501_test(root: Path) -> list[Record]:
    paths = list_images(root / "market1501/Market-1501-v15.09.15/bounding_box_test")
    records = [Record(path, path.name[:4], path.name[6]) for path in paths if path.name[:2] != "-1"]
    pids = set(sorted({record.pid for record in records} - {"0000"})[::3])
    return select_frames((record for record in records if record.pid in pids), 3, 7)


def list_partial_reid(root: Path) -> list[Record]:
    """List Partial-REID with its whole, partial and occluded images as three cameras."""
    paths = list_images(next(root.glob("**/Partial-REID_Dataset"), root / "Partial-REID_Dataset"))
    return [Record(path, path.name[:3], path.parent.name.split("_")[0]) for path in paths]


def list_prid(root: Path) -> list[Record]:
    return [Record(path, path.name[:4], path.stem[-1]) for path in list_images(root / "peta/PRID")]


def list_caviar(root: Path) -> list[Record]:
    paths = list_images(root / "peta/CAVIAR4REID")
    return select_frames((Record(path, path.name[:4], str(1 + (int(path.stem[5:]) > 10))) for path in paths), 5, 10)


def list_cuhk03(root: Path) -> list[Record]:
    """List the training identities of camera pairs 2 to 5."""
    with (root / "cuhk03_np_split/split.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "train"]
    rows = [row for row in rows if int(row["person"]) >= CUHK03_SECOND_PAIR_FIRST_PID]
    records = [Record(root / "cuhk03_full" / row["file"], row["person"], row["pair"] + row["view"]) for row in rows]
    pids = set(sorted({record.pid for record in records}, key=int)[:180])
    return select_frames((record for record in records if record.pid in pids), 2, 4)


def list_3dpes(root: Path) -> list[Record]:
    """List 3DPeS, which serves only the person probe: some of its people appear under several pids."""
    return select_frames(
        (Record(path, path.name.split("_")[0], "1") for path in list_images(root / "peta/3DPeS")), 3, 3
    )


def list_ward(root: Path) -> list[Record]:
    return select_frames((Record(path, path.name[:4], path.name[4:8]) for path in list_images(root / "ward")), 3, 9)


def list_pku(root: Path) -> list[Record]:
    return select_frames(
        (Record(path, path.parent.name, path.name[:2]) for path in list_images(root / "pku_reid")), 3, 6
    )


def load_image(image: Path | np.ndarray) -> np.ndarray:
    return read_image(image) if isinstance(image, Path) else image


def apply_corruptions(paths: list[Path], seed: int) -> Iterator[Record]:
    """Apply the low-light and partial corruptions in turn."""
    rng = np.random.RandomState(seed)
    transforms: dict[str, list[Callable[..., np.ndarray]]] = {
        "night": [corruptions.simulate_night],
        "upper": [corruptions.crop_upper_body],
        "dark": [corruptions.darken_image],
        "occluded": [corruptions.add_occluder],
        "cut": [corruptions.crop_random_edge],
        "night upper": [corruptions.crop_upper_body, corruptions.simulate_night],
    }
    for index, path in enumerate(paths):
        kind = list(transforms)[index % len(transforms)]
        image = read_image(path)
        for transform in transforms[kind]:
            image = transform(image, rng)
        yield Record(np.ascontiguousarray(image), camera=kind)


def list_pa100k(root: Path) -> Iterator[Record]:
    paths = list_images(root / "pa100k")
    yield from (Record(path, camera="clean") for path in paths[::125])
    yield from apply_corruptions(paths[1::100], seed=0)


def list_corrupted_unseen(root: Path) -> Iterator[Record]:
    """List corrupted crops of PRID and CAVIAR, on which the person probe's threshold is chosen."""
    yield from apply_corruptions(
        (list_images(root / "peta/PRID") + list_images(root / "peta/CAVIAR4REID"))[::5], seed=1
    )


def list_scenery(root: Path) -> Iterator[Record]:
    paths = list_images(root / "inria/negative")
    yield from (Record(path, camera="clean") for path in paths[::5])
    yield from apply_corruptions(paths[1::14], seed=2)


def simulate_camera(image: np.ndarray, background: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Simulate another camera and detector: a loose or partial box, a color cast, harsh exposure, low resolution."""
    height, width = image.shape[:2]
    if rng.rand() < 0.35:
        top, bottom = (height * rng.uniform(0, 0.2, 2)).astype(int)
        left, right = (width * rng.uniform(0, 0.5, 2)).astype(int)
        canvas = cv2.resize(background, (left + width + right, top + height + bottom))
        canvas[top : top + height, left : left + width] = image
        image = canvas
    elif rng.rand() < 0.3:
        image = image[int(height * rng.uniform(0, 0.45)) :]
    pixels = (image.mean(2, keepdims=True) if rng.rand() < 0.15 else image) / 255
    gains = np.exp(rng.normal(0, 0.35) + rng.normal(0, 0.1, 3) + rng.normal(0, 0.2) * np.array([1, 0, -1]))
    image = (255 * gains * pixels ** np.exp(rng.normal(0, 0.35))).clip(0, 255).astype(np.uint8)
    scale = min(1, rng.uniform(36, 160) / len(image))
    return compress_jpeg(cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), rng.randint(30, 95))


def simulate_cameras(paths: list[Path], root: Path, seed: int) -> Iterator[Record]:
    rng = np.random.RandomState(seed)
    backgrounds = list_images(root / "inria/negative")[4::5]
    for path in paths:
        background = read_image(backgrounds[rng.randint(len(backgrounds))])
        yield Record(simulate_camera(read_image(path), background, rng), camera="restyled")


def list_restyled_pedestrians(root: Path) -> Iterator[Record]:
    yield from simulate_cameras(list_images(root / "pa100k")[2::100], root, seed=5)
    paths = [record.image for name in ("cuhk03", "3dpes", "ward", "pku") for record in IMAGE_SETS[name](root)]
    yield from apply_corruptions([Path(str(path)) for path in paths[::4]], seed=6)


def list_more_scenery(root: Path) -> Iterator[Record]:
    paths = list_images(root / "inria/negative")
    yield from (Record(path, camera="clean") for path in paths[2::5])
    yield from simulate_cameras(paths[3::5], root, seed=7)


def list_held_out_scenery(root: Path) -> list[Record]:
    """List patches that no fit sees, not even as a background."""
    paths = list_images(root / "inria/negative")
    return [Record(path, camera="clean") for index, path in enumerate(paths) if index % 10 == 1 and index % 14 != 1]


def compress_jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


def generate_textures(root: Path) -> Iterator[Record]:
    """Generate flat, black, overexposed, noise, wall and pattern crops."""
    rng = np.random.RandomState(3)
    for index in range(560):
        width = rng.randint(32, 100)
        shape = (round(width * rng.uniform(1.5, 3)), width, 3)
        color = rng.uniform(20, 235) + rng.normal(0, rng.choice([0, 10, 40]), 3)
        kind = ("flat", "black", "overexposed", "noise", "wall", "wall", "pattern")[index % 7]
        if kind == "wall":
            cells = rng.normal(color, rng.uniform(5, 45), (rng.randint(2, 12), rng.randint(1, 7), 3))
            image = cv2.resize(cells, shape[1::-1], interpolation=rng.choice([cv2.INTER_CUBIC, cv2.INTER_NEAREST]))
        elif kind == "pattern":
            image = corruptions.render_occluder(*shape[:2], rng)
        else:
            level = {"black": rng.uniform(0, 12), "overexposed": rng.uniform(243, 260)}.get(kind, color)
            image = rng.normal(level, rng.uniform(8, 80) if kind == "noise" else rng.uniform(0, 4), shape)
        image = (image + rng.normal(0, rng.choice([0, 0, 2]), shape)).clip(0, 255).astype(np.uint8)
        yield Record(compress_jpeg(image, rng.randint(50, 95)) if rng.rand() < 0.4 else image, camera=kind)


def generate_mosaics(root: Path) -> Iterator[Record]:
    """Generate crops and frames of independently colored cells."""
    rng = np.random.RandomState(8)
    for index in range(150):
        is_frame = index % 3 == 0
        cell_counts = rng.randint(3, 20, 2) if is_frame else (rng.randint(3, 12), rng.randint(2, 8))
        cells = rng.randint(rng.randint(80), rng.randint(170, 256), (*cell_counts, 3)).astype(np.uint8)
        interpolation = rng.choice([cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_NEAREST])
        yield Record(cv2.resize(cells, (640, 360) if is_frame else (64, 128), interpolation=interpolation))


def generate_frames(root: Path) -> Iterator[Record]:
    """Generate 640x360 frames: a mosaic of scenery or of colors, with up to four pedestrians."""
    rng = np.random.RandomState(4)
    scenery = np.array(list_images(root / "inria/negative"))
    pedestrians = np.array(list_images(root / "pa100k"))
    for index in range(180):
        if index % 3:
            row_count = rng.randint(1, 3)
            tiles = [read_image(path) for path in rng.choice(scenery, row_count * rng.randint(1, 4 * row_count))]
            background = np.vstack([np.hstack(list(row)) for row in np.split(np.stack(tiles), row_count)])
        else:
            background = rng.randint(40, 220, (rng.randint(2, 12), rng.randint(2, 20), 3)).astype(np.uint8)
        frame = cv2.resize(background, (640, 360), interpolation=cv2.INTER_LINEAR if index % 6 else cv2.INTER_NEAREST)
        for path in rng.choice(pedestrians, rng.randint(5)):
            height = rng.randint(50, 200)
            width = height * 2 // 5
            top = rng.randint(360 - height)
            left = rng.randint(640 - width)
            frame[top : top + height, left : left + width] = cv2.resize(read_image(path), (width, height))
        yield Record(frame, camera="frame")


def generate_synthetic_pedestrians(root: Path) -> Iterator[Record]:
    """Generate the synthetic pedestrians of the demo and the docs, a third of them in black."""
    rng = np.random.default_rng(1000)
    for pid in range(120):
        appearance = renderer.sample_appearance(rng, in_black=pid % 3 == 0)
        for camera in (0, 1, 2):
            yield Record(np.asarray(renderer.render_image(appearance, camera, rng).image), str(pid), str(camera))


NETWORKS = {
    "market1501": list_market1501_holdout,
    "prid": list_prid,
    "caviar": list_caviar,
    "cuhk03": list_cuhk03,
    "ward": list_ward,
    "pku": list_pku,
}
"""The labeled camera networks that a calibration may be fitted on."""
TEST_NETWORKS = {"market1501_test": list_market1501_test, "partial_reid": list_partial_reid}
IMAGE_SETS: dict[str, Callable[[Path], Iterable[Record]]] = {
    **NETWORKS,
    **TEST_NETWORKS,
    "3dpes": list_3dpes,
    "synthetic": generate_synthetic_pedestrians,
    "pa100k": list_pa100k,
    "corrupted_unseen": list_corrupted_unseen,
    "scenery": list_scenery,
    "restyled": list_restyled_pedestrians,
    "more_scenery": list_more_scenery,
    "held_out_scenery": list_held_out_scenery,
    "textures": generate_textures,
    "mosaics": generate_mosaics,
    "frames": generate_frames,
}
POSITIVE_SETS = ("pa100k", "restyled", "3dpes")
NEGATIVE_SETS = ("scenery", "more_scenery", "textures", "mosaics", "frames")
PROBE_SETS = (*POSITIVE_SETS, *NEGATIVE_SETS)


def select_evenly(records: Iterable[Record], stride: int) -> Iterator[Record]:
    """Keep every `stride`-th record of each kind."""
    counts: Counter[str] = Counter()
    for record in records:
        if counts[record.camera] % stride == 0:
            yield record
        counts[record.camera] += 1


def measure_torso_brightness(image: np.ndarray) -> float:
    height, width = image.shape[:2]
    return float(np.median(image[height // 5 : height // 2 + 1, width // 3 : 2 * width // 3 + 1].max(2)))


def load_features(
    extractor: "haa_plugin.Extractor", name: str, root: Path, cache_directory: Path, stride: int = 1
) -> FeatureSet:
    """Extract the features of `IMAGE_SETS[name]`, or read them from `cache_directory`.

    Of the `PROBE_SETS`, only every `stride`-th image is used.
    """
    stride = stride if name in PROBE_SETS else 1
    path = cache_directory / extractor.fingerprint[:16] / (f"{name}_{stride}.npz" if stride > 1 else f"{name}.npz")
    if not path.exists():
        rows = []
        for records in batched(select_evenly(IMAGE_SETS[name](root), stride), BATCH_SIZE, strict=False):
            images = [load_image(record.image) for record in records]
            for record, image, feature in zip(records, images, extractor(images).numpy(), strict=True):
                rows.append((feature, record.pid, record.camera, measure_torso_brightness(image)))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **FeatureSet(*map(np.array, zip(*rows, strict=True)))._asdict())
    with np.load(path) as arrays:
        return FeatureSet(**arrays)
