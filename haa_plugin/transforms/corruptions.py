"""The corruptions of the derived test sets: partial views, occlusion and low light. Training uses none of these.

Each maps an (H, W, 3) RGB uint8 image to another. It draws only from NumPy's legacy generator, whose stream is
frozen, so that a seed gives the same image on every machine.
"""

import cv2
import numpy as np

FULL_WELL_ELECTRONS = 5000
GAMMA = 2.2


def crop_upper_body(image: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Keep the top 40 to 60 % of the rows."""
    return image[: max(1, round(len(image) * rng.uniform(0.4, 0.6)))]


def crop_random_edge(image: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Remove 20 to 40 % of the image at a random one of its four edges."""
    quarter_turns = rng.randint(4)
    rotated = np.rot90(image, quarter_turns)
    cropped = rotated[int(len(rotated) * rng.uniform(0.2, 0.4)) :]
    return np.ascontiguousarray(np.rot90(cropped, -quarter_turns))


def add_occluder(image: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Cover 30 to 50 % with a synthetic occluder: from the bottom with probability 0.5, otherwise from a side."""
    height, width = image.shape[:2]
    quarter_turns = rng.choice([2, 2, 1, 3])
    occluder = np.rot90(render_occluder(height, width, rng), quarter_turns)
    result = image.copy()
    rotated_view = np.rot90(result, quarter_turns)
    row_count = round(len(rotated_view) * rng.uniform(0.3, 0.5))
    rotated_view[:row_count] = occluder[:row_count]
    return result


def render_occluder(height: int, width: int, rng: np.random.RandomState) -> np.ndarray:
    """Render a two-color texture with shading and noise."""
    ys, xs = np.mgrid[:height, :width] / height
    texture_index = rng.randint(3)
    frequency = rng.randint(6, 24)
    if texture_index == 0:  # slats
        angle = rng.uniform(0, np.pi)
        pattern = (frequency * (xs * np.cos(angle) + ys * np.sin(angle))) % 1 < rng.uniform(0.15, 0.5)
    elif texture_index == 1:  # tiles
        pattern = ((frequency * ys / 2) % 1 < 0.15) | ((frequency * xs / 3) % 1 < 0.1)
    else:  # foliage
        cells = rng.random_sample((2 * frequency, 2 * frequency))
        pattern = cells[(2 * frequency * ys).astype(int), (2 * frequency * xs).astype(int) % (2 * frequency)]
    background, foreground = rng.uniform(30, 210, (2, 1)) + rng.normal(0, 30, (2, 3))
    shading = 1 + rng.uniform(-0.4, 0.4) * (ys[..., None] - 0.5)
    texture = (background + pattern[..., None] * (foreground - background)) * shading
    return (texture + rng.normal(0, 4, texture.shape)).round().clip(0, 255).astype(np.uint8)


def darken_image(
    image: np.ndarray, rng: np.random.RandomState, photons: float = 150, read_noise: float = 2
) -> np.ndarray:
    """Simulate an underexposed sensor, with shot noise and read noise.

    Args:
        image: An (H, W, 3) uint8 image.
        rng: The noise source.
        photons: The electrons that a white pixel collects, of a full well of 5,000.
        read_noise: The standard deviation of the read noise, in electrons.

    Returns:
        An (H, W, 3) uint8 image.
    """
    electrons = rng.poisson(photons * (image / 255) ** GAMMA) + rng.normal(0, read_noise, image.shape)
    return np.round(255 * np.clip(electrons / FULL_WELL_ELECTRONS, 0, 1) ** (1 / GAMMA)).astype(np.uint8)


def simulate_night(image: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Simulate a low-end camera under warm light: uneven gain, crushed shadows, denoised noise and JPEG artifacts."""
    top_gain, bottom_gain = rng.uniform(0.2, 0.4, 2)
    illumination = np.linspace(top_gain, bottom_gain, len(image))[:, None, None] * (1, 0.9, 0.75)
    noisy = 255 * illumination * (image / 255) ** 1.3 + rng.normal(0, 3, image.shape)
    denoised = cv2.GaussianBlur(noisy, (3, 3), 0.6).round().clip(0, 255).astype(np.uint8)
    encoded = cv2.imencode(".jpg", denoised[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
    return np.ascontiguousarray(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))[..., ::-1])
