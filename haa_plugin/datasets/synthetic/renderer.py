"""A seeded renderer of pedestrians. The order of the random draws determines the pixels, and must not change."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch

from haa_plugin.datasets.annotations import KeypointDataset
from haa_plugin.partial.skeleton import Joints

HEIGHT = 128
WIDTH = 64
_OVERSAMPLE = 2
_SKIN_COLORS = ((247, 214, 186), (226, 178, 140), (190, 138, 98), (141, 96, 64), (96, 64, 44))
_HAIR_COLORS = ((22, 20, 20), (88, 56, 32), (214, 182, 104), (168, 70, 34), (196, 196, 200))
_VIVID_COLORS = (
    (200, 44, 44), (44, 92, 200), (48, 160, 76), (232, 200, 48),
    (236, 236, 236), (150, 72, 180), (236, 132, 40), (60, 190, 200),
)  # fmt: skip
_TROUSER_COLORS = ((40, 56, 104), (120, 120, 126), (164, 140, 100), (28, 28, 32), (88, 124, 170))

Color = tuple[int, ...]


@dataclass(frozen=True)
class Appearance:
    """The attributes of an identity. Clothing and head are sampled independently."""

    in_black: bool
    top: Color
    trousers: Color
    stripe: Color | None
    short_sleeves: bool
    shorts: bool
    skin: Color
    hair: Color
    hair_length: float
    cap: Color | None
    scarf: Color | None
    glasses: bool
    build: float


class Rendering(NamedTuple):
    """A (128, 64, 3) uint8 RGB image, and its (14, 2) joints as normalized x and y."""

    image: np.ndarray
    joints: np.ndarray


def sample_appearance(rng: np.random.Generator, in_black: bool) -> Appearance:
    """Sample the appearance of an identity, who wears only black if ``in_black``."""

    def sample_color(palette: tuple[Color, ...]) -> Color:
        color = palette[rng.integers(len(palette))] + rng.normal(0, 7, 3)
        return tuple(int(channel) for channel in np.clip(color, 0, 255))

    def sample_flag(probability: float) -> bool:
        return bool(rng.random() < probability)

    black = (int(rng.integers(22, 26)),) * 3
    return Appearance(
        in_black=in_black,
        top=black if in_black else sample_color(_VIVID_COLORS),
        trousers=black if in_black else sample_color(_TROUSER_COLORS),
        stripe=sample_color(_VIVID_COLORS) if not in_black and sample_flag(0.4) else None,
        short_sleeves=not in_black and sample_flag(0.5),
        shorts=not in_black and sample_flag(0.3),
        skin=sample_color(_SKIN_COLORS),
        hair=sample_color(_HAIR_COLORS),
        hair_length=float(rng.choice([0.0, 0.06, 0.13])),
        cap=sample_color(_VIVID_COLORS) if sample_flag(0.55) else None,
        scarf=sample_color(_VIVID_COLORS) if sample_flag(0.45) else None,
        glasses=sample_flag(0.35),
        build=float(rng.uniform(0.92, 1.08)),
    )


def _sample_pose(rng: np.random.Generator, build: float) -> np.ndarray:
    """Return the (14, 2) joints of a pedestrian facing the camera, in body heights from the top of the head."""
    half_width = 0.105 * build * rng.uniform(0.7, 1)
    stride = rng.uniform(-1, 1)
    arms = []
    legs = []
    for side in (-1, 1):
        swing = rng.uniform(-0.015, 0.035)
        step = side * rng.uniform(0, 0.05)
        lift = 0.03 * max(0, side * stride)
        arms += [
            (side * half_width, 0.185),
            (side * (half_width + 0.02 + swing / 2), 0.33),
            (side * (half_width + swing), 0.47),
        ]
        legs += [(side * half_width * 0.55, 0.5), (side * half_width * 0.55 + step / 2, 0.73 - lift / 2)]
        legs.append((side * half_width * 0.5 + step, 0.95 - lift))
    return np.array([(rng.normal(0, 0.008), 0.08), (0, 0.175), *arms, *legs])


def _render_background(rng: np.random.Generator, camera_rng: np.random.Generator) -> np.ndarray:
    """Render a wall and a floor in per-camera colors, with per-image clutter."""
    height = HEIGHT * _OVERSAMPLE
    width = WIDTH * _OVERSAMPLE
    wall, floor = camera_rng.uniform(90, 190) + camera_rng.normal(0, 16, (2, 3)) + rng.normal(0, 10, (2, 3))
    canvas = np.empty((height, width, 3), np.uint8)
    cv2.rectangle(canvas, (0, 0), (width, height), wall.tolist(), -1)
    cv2.rectangle(canvas, (0, int(height * rng.uniform(0.3, 0.8))), (width, height), floor.tolist(), -1)
    for _ in range(rng.integers(2, 6)):
        corner = rng.uniform((-20, -20), (width, height)).astype(int)
        color = wall + rng.normal(0, 24) + rng.normal(0, 12, 3)
        cv2.rectangle(canvas, corner.tolist(), (corner + rng.integers(8, 70, 2)).tolist(), color.tolist(), -1)
    return canvas


def render_image(appearance: Appearance, camera: int, rng: np.random.Generator) -> Rendering:
    """Render one image of an identity.

    Args:
        appearance: The identity.
        camera: Seeds the background colors and the illumination.
        rng: Samples the pose, the position, the clutter and the noise.

    Returns:
        The image and its joints.
    """
    camera_rng = np.random.default_rng([camera, 7])
    canvas = _render_background(rng, camera_rng)
    body_height = HEIGHT * _OVERSAMPLE * rng.uniform(0.8, 0.96)
    origin = _OVERSAMPLE * np.array([WIDTH * rng.uniform(0.4, 0.6), 0])
    origin[1] = rng.uniform(0.1, 0.9) * (HEIGHT * _OVERSAMPLE - body_height)
    joints = _sample_pose(rng, appearance.build)
    is_frontal = rng.random() < 0.7
    head, neck = joints[:2]

    def to_pixels(point: np.ndarray) -> list[int]:
        return (origin + point * body_height).round().astype(int).tolist()

    def draw_line(start: np.ndarray, end: np.ndarray, thickness: float, color: Color) -> None:
        cv2.line(canvas, to_pixels(start), to_pixels(end), color, max(1, round(thickness * body_height)))

    def draw_ellipse(
        center: np.ndarray, x_radius: float, y_radius: float, color: Color, arc: tuple[int, int] = (0, 360)
    ) -> None:
        cv2.ellipse(
            canvas,
            to_pixels(center),
            (round(x_radius * body_height), round(y_radius * body_height)),
            0,
            *arc,
            color,
            -1,
        )

    x_axis, y_axis = np.eye(2)
    for hip, knee, ankle in (joints[8:11], joints[11:14]):
        draw_line(knee, ankle, 0.062, appearance.skin if appearance.shorts else appearance.trousers)
        draw_line(hip, knee, 0.085, appearance.trousers)
        draw_ellipse(ankle + 0.025 * y_axis, 0.042, 0.022, (36, 34, 34))
    torso = [
        joints[2] - 0.02 * y_axis,
        joints[5] - 0.02 * y_axis,
        joints[11] + 0.045 * x_axis,
        joints[8] - 0.045 * x_axis,
    ]
    cv2.fillConvexPoly(canvas, np.array([to_pixels(corner) for corner in torso]), appearance.top)
    if appearance.stripe:
        draw_line(joints[2] * (0.8, 1.7), joints[5] * (0.8, 1.7), 0.05, appearance.stripe)
    for shoulder, elbow, wrist in (joints[2:5], joints[5:8]):
        draw_line(elbow, wrist, 0.044, appearance.skin if appearance.short_sleeves else appearance.top)
        draw_line(shoulder, elbow, 0.054, appearance.top)
        draw_ellipse(wrist + 0.015 * y_axis, 0.02, 0.024, appearance.skin)
    if appearance.hair_length:
        draw_line(head, head + appearance.hair_length * 0.7 * y_axis, 0.15, appearance.hair)
    draw_line(head, neck - 0.015 * y_axis, 0.048, appearance.skin)
    if appearance.scarf:
        draw_line(neck - 0.045 * x_axis, neck + 0.045 * x_axis, 0.042, appearance.scarf)
    draw_ellipse(head, 0.06, 0.072, appearance.skin)
    draw_ellipse(head - 0.01 * y_axis, 0.065, 0.07, appearance.hair, (180, 360) if is_frontal else (0, 360))
    if is_frontal:
        for side in (-1, 1):
            radius = 0.022 if appearance.glasses else 0.007
            draw_ellipse(head + side * 0.026 * x_axis + 0.01 * y_axis, radius, radius * 0.7, (20, 20, 26))
    if appearance.cap:
        draw_ellipse(head - 0.032 * y_axis, 0.066, 0.052, appearance.cap, (180, 360))
        draw_line(head - 0.034 * y_axis - 0.072 * x_axis, head - 0.034 * y_axis + 0.072 * x_axis, 0.012, appearance.cap)

    gain = camera_rng.uniform(0.75, 1.1) * camera_rng.normal(1, 0.04, 3) * rng.uniform(0.88, 1.12)
    image = cv2.resize(canvas, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA) * gain.astype(np.float32)
    image = cv2.GaussianBlur(image, (3, 3), rng.uniform(0.3, 0.8)) + 3 * rng.standard_normal(image.shape, np.float32)
    if not is_frontal:
        joints = np.concatenate([joints[:2], joints[5:8], joints[2:5], joints[11:14], joints[8:11]])
    normalized_joints = (origin + joints * body_height) / (WIDTH * _OVERSAMPLE, HEIGHT * _OVERSAMPLE)
    return Rendering(image.round().clip(0, 255).astype(np.uint8), normalized_joints.astype(np.float32))


def to_keypoint_dataset(renderings: list[Rendering], pids: list[str]) -> KeypointDataset:
    """Combine N renderings and their N pids."""
    points = torch.from_numpy(np.stack([rendering.joints for rendering in renderings]))
    images = [rendering.image for rendering in renderings]
    return KeypointDataset.from_joints(images, pids, Joints(points, torch.ones(points.shape[:2])))


def generate_synthetic_images(count: int, seed: int) -> KeypointDataset:
    """Render one annotated image each of ``count`` identities, none of which is in ``drawn_people``."""
    rng = np.random.default_rng([seed, 1, 1])
    renderings = []
    for index in range(count):
        appearance = sample_appearance(rng, in_black=index % 2 == 0)
        camera = int(rng.integers(100, 10_000))
        renderings.append(render_image(appearance, camera, rng))
    return to_keypoint_dataset(renderings, [f"drawn {index}" for index in range(count)])
