"""Training augmentations that degrade an image. No test protocol uses any of them."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from haa_plugin.layers import boxes
from haa_plugin.transforms.augmentation import Augmentation
from haa_plugin.transforms.crops import sample_boxes
from haa_plugin.utils.device import to_device


def _sample_uniform(images: Tensor, rng: np.random.Generator, low: float, high: float, channels: int = 1) -> Tensor:
    """Return (N, channels, 1, 1) uniform values on the device of ``images``."""
    return to_device(rng.uniform(low, high, (len(images), channels, 1, 1)), images)


class RandomDimming(Augmentation, name="low_light"):
    """Scales the brightness to 12 to 50 %, and adds noise with a standard deviation of up to 10 % of white."""

    def apply(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        parameters = np.stack([0.5 * 4 ** -rng.random(len(images)), rng.uniform(0, 0.1, len(images))])
        gain, noise_std = to_device(parameters, images)[:, :, None, None, None]
        return (gain * (images + noise_std * torch.randn_like(images))).clamp(min=0)


class RandomLowLight(Augmentation, name="darkness"):
    """Simulates dim, tinted, uneven light, with desaturation, crushed shadows, sensor noise and 8-bit quantization."""

    def apply(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        uniform = partial(_sample_uniform, images, rng)
        count, _, height, width = images.shape
        illumination = F.interpolate(
            to_device(rng.normal(0, 1, (count, 1, 4, 2)), images), (height, width), mode="bicubic"
        )
        log_gain = uniform(math.log(0.08), math.log(0.55)) + uniform(-0.2, 0.2, channels=3)
        gain = (log_gain + uniform(0, 0.35) * illumination).exp()
        images = images.lerp(images.mean(1, keepdim=True), uniform(0, 0.9) ** 3)
        noise_scale = rng.uniform(0.5, 1)
        noise = images.new_empty(count, 3, math.ceil(height * noise_scale), math.ceil(width * noise_scale)).normal_()
        noise = F.interpolate(noise, (height, width), mode="bilinear") * uniform(0, 0.14)
        noise = noise * (1 - uniform(0, 0.8) * images)
        return (255 * gain * (images ** uniform(0.9, 1.4) + noise)).round().clamp(0, 255) / 255


class RandomColorShift(Augmentation, name="colour"):
    """Simulates another camera: changes saturation, gamma, white balance, brightness and contrast, but not hue."""

    def apply(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        uniform = partial(_sample_uniform, images, rng)
        images = images.mean(1, keepdim=True).lerp(images, uniform(0.6, 1.4))
        images = images.clamp(1e-4, 1) ** uniform(-0.35, 0.35).exp()
        images = images * (uniform(-0.3, 0.3) + uniform(-0.1, 0.1, channels=3)).exp()
        return images.mean((1, 2, 3), keepdim=True).lerp(images, uniform(0.7, 1.3)).clamp(0, 1)


class RandomDownscale(Augmentation, name="blur"):
    """Simulates a distant person: downscales to 20 to 60 % of the resolution, and upscales again."""

    def apply(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        scale = rng.uniform(0.2, 0.6)
        reduced_size = [math.ceil(side * scale) for side in images.shape[2:]]
        downscaled = F.interpolate(images, reduced_size, mode="bilinear", antialias=True)
        return F.interpolate(downscaled, images.shape[2:], mode="bilinear").clamp(0, 1)


class RandomBoxJitter(Augmentation, name="framing"):
    """Simulates another detector's box: scales, shifts and slightly rotates the image, with reflection padding."""

    _ASPECT_RATIO = 2.5

    def apply(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        count, _, height, width = images.shape
        parameters = rng.uniform((0.8, 0.9, -0.1, -0.2, -0.1), (1.2, 1.15, 0.1, 0.2, 0.1), (count, 5))
        scale_x, scale_y, angle, shift_x, shift_y = parameters.T
        affine = np.stack(
            [scale_x, -angle * self._ASPECT_RATIO, shift_x, angle / self._ASPECT_RATIO, scale_y, shift_y], 1
        )
        x_column, y_column, shift = to_device(affine.reshape(count, 2, 3), images)[:, None, None].unbind(4)
        xs = (torch.arange(width, device=images.device) + 0.5) * 2 / width - 1
        ys = (torch.arange(height, device=images.device) + 0.5) * 2 / height - 1
        grid = x_column * xs[:, None] + y_column * ys[:, None, None] + shift
        return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


class RandomPartialCrop(Augmentation, name="cut"):
    """Crops and resizes to the full size. Half of the crops are upper bodies; the rest lose a side or any edges."""

    # The width and height that each of those three kinds keeps.
    _MIN_SIZES = np.array([(0.8, 0.3), (0.5, 0.8), (0.55, 0.35)])
    _MAX_SIZES = np.array([(1, 0.8), (0.85, 1), (1, 0.9)])

    def apply(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        kinds = rng.choice(3, len(images), p=[0.5, 0.2, 0.3])
        crop_boxes = sample_boxes(rng.uniform(self._MIN_SIZES[kinds], self._MAX_SIZES[kinds]), rng)
        upward_shift = np.where(kinds == 0, crop_boxes[:, 1] * rng.uniform(0.9, 1, len(images)), 0)
        crop_boxes[:, 1::2] -= upward_shift[:, None]
        return boxes.crop_images(images, to_device(crop_boxes, images), (images.shape[2], images.shape[3]))


class RandomOcclusion(Augmentation, name="occlusion"):
    """Overlays another person of the batch, or a superellipse with the texture of another image."""

    # The minimum and maximum (x, y) of an occluder from below, from the side, and across the body.
    _CENTERS = np.array([[(0.2, 0.85), (0.8, 1.05)], [(0.85, 0.3), (1.05, 0.8)], [(0.2, 0.05), (0.8, 0.7)]])
    _RADII = np.array([[(0.5, 0.25), (1, 0.55)], [(0.25, 0.35), (0.5, 0.8)], [(0.25, 0.1), (0.6, 0.25)]])

    def apply(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        return self._add_occluders(images, images.roll(len(images) // 2, 0), rng)

    def _apply_to_subset(self, batch: Tensor, indices: Tensor, rng: np.random.Generator) -> Tensor:
        # A sampler puts an identity's images next to each other, so half a batch away is another identity.
        return self._add_occluders(batch[indices], batch[(indices + len(batch) // 2) % len(batch)], rng)

    def _add_occluders(self, images: Tensor, source_images: Tensor, rng: np.random.Generator) -> Tensor:
        uniform = partial(_sample_uniform, images, rng)
        count, _, height, width = images.shape
        kinds = rng.choice(3, count, p=[0.45, 0.35, 0.2])
        sides = rng.choice([-1, 1], count)
        centers = rng.uniform(self._CENTERS[kinds, 0], self._CENTERS[kinds, 1])
        radii = rng.uniform(self._RADII[kinds, 0], self._RADII[kinds, 1])
        texture_boxes = sample_boxes(rng.uniform((0.1, 0.05), (0.6, 0.4), (count, 2)), rng)
        color_weights = rng.random(count) ** 2
        is_person = rng.random(count) < 0.3
        centers[is_person] = rng.uniform((0.75, 0.5), (1.05, 0.8), (is_person.sum(), 2))
        radii[is_person] = (0.3, 0.52)
        centers[:, 0] = 0.5 + sides * (centers[:, 0] - 0.5)
        texture_boxes[is_person] = np.hstack([0.5 - centers, 1.5 - centers])[is_person]
        color_weights[is_person] = 0

        colors = (uniform(0, 1) + uniform(-0.25, 0.25, channels=3)).clamp(0, 1)
        texture = boxes.crop_images(source_images, to_device(texture_boxes, images), (height, width))
        texture = texture.lerp(colors, to_device(color_weights, images)[:, None, None, None])
        geometry = to_device(np.hstack([centers, radii]), images)[:, :, None, None, None]
        center_x, center_y, radius_x, radius_y = geometry.unbind(1)
        xs = (torch.arange(width, device=images.device) + 0.5) / width - center_x
        ys = (torch.arange(height, device=images.device)[:, None] + 0.5) / height - center_y
        shear = uniform(-0.3, 0.3)
        exponent = uniform(2, 8)
        distance = ((xs + shear * ys).abs() / radius_x) ** exponent + (
            (ys - shear * xs / 2).abs() / radius_y
        ) ** exponent
        return images.lerp(texture, (25 * (1 - distance ** (1 / exponent))).sigmoid())
