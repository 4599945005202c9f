"""Training of the hallucinator: the Partial Matching Net's CycleGAN between partial and full-body images."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from haa_plugin.datasets.annotations import KeypointDataset
from haa_plugin.layers import boxes, pixels
from haa_plugin.partial.hallucinator import Discriminator, Generator, Hallucinator
from haa_plugin.training.tasks.auxiliary import AuxiliaryTask, iterate_chunks
from haa_plugin.training.tasks.base import Epoch
from haa_plugin.transforms import crops
from haa_plugin.utils.constants import Size
from haa_plugin.utils.device import to_channels_last
from haa_plugin.utils.seed import seed_everything
from haa_plugin.visualization.drawing import write_image_grid


class NetworkPreset(NamedTuple):
    width: int
    blocks: int
    size: Size
    learning_rate: float


NETWORKS = {
    "small": NetworkPreset(width=16, blocks=4, size=(64, 32), learning_rate=1e-3),  # trains for only minutes
    "large": NetworkPreset(width=32, blocks=9, size=(256, 128), learning_rate=2e-4),  # the paper's learning rate
}
CYCLE_WEIGHT = 10.0
PAIRED_WEIGHT = 100.0


def least_squares_loss(scores: Tensor, target: float) -> Tensor:
    """Compute the LSGAN loss of a discriminator's ``scores``, with ``target`` 1 for real and 0 for generated."""
    return (scores.float() - target).square().mean()


def discriminator_loss(discriminator: Discriminator, real: Tensor, generated: Tensor) -> Tensor:
    """Compute the mean LSGAN loss on ``real`` and on detached ``generated`` images."""
    return (least_squares_loss(discriminator(real), 1) + least_squares_loss(discriminator(generated.detach()), 0)) / 2


class HallucinatorTask(AuxiliaryTask[tuple[Tensor, Tensor]]):
    """Train two generators and two discriminators, with two adversarial losses and an L1 cycle loss.

    The pedestrian completion network (PCN) maps partial to full-body images, and the partial generation network
    (PGN) does the reverse. Only the PCN is saved.

    Args:
        device: The training device.
        network: A key of :data:`NETWORKS`.
        paired: Whether to add the L1 distance between a completed crop and its source image, which the paper lacks.
    """

    name = "hallucinator"
    model: Hallucinator
    batch_size = 16

    def __init__(self, device: torch.device, *, network: str = "small", paired: bool = True) -> None:
        seed_everything(0)
        preset = NETWORKS[network]
        self.paired = paired
        self.model = Hallucinator(width=preset.width, blocks=preset.blocks, size=preset.size)
        self.pcn = self.model.net
        self.pgn = Generator(preset.width, preset.blocks // 2)
        self.full_discriminator = Discriminator(2 * preset.width)
        self.partial_discriminator = Discriminator(2 * preset.width)
        generators = nn.ModuleList([self.pcn, self.pgn])
        self.discriminators = nn.ModuleList([self.full_discriminator, self.partial_discriminator])
        all_networks = to_channels_last(nn.ModuleList([generators, self.discriminators]).to(device))
        optimizers: list[torch.optim.Optimizer] = [
            torch.optim.Adam(networks.parameters(), preset.learning_rate, betas=(0.5, 0.999), fused=True)
            for networks in (generators, self.discriminators)
        ]
        super().__init__(all_networks, optimizers, device, paired=paired)
        self.options = self.model.options
        self.mean_image = torch.zeros(())

    def get_lr_multiplier(self, epoch: Epoch, progress: float) -> float:
        """Decay linearly to zero, as in the paper."""
        return 1 - (epoch.index + progress) / epoch.total

    def _render_images(self, samples: KeypointDataset, size: Size) -> Tensor:
        full_boxes = np.tile(crops.FULL_BOX, (len(samples), 1))
        return pixels.normalize_pixels(crops.render_crops(samples.images, full_boxes, size).to(self.device))

    def _render_masks(self, crop_boxes: np.ndarray, size: Size) -> Tensor:
        return boxes.compute_coverage(torch.from_numpy(crop_boxes).float().to(self.device), size)

    def prepare(self, train_dataset: KeypointDataset) -> None:
        super().prepare(train_dataset)
        image_sum = sum(
            self._render_images(samples, crops.CANVAS_SIZE).sum(0) for samples in iterate_chunks(train_dataset)
        )
        self.mean_image = torch.as_tensor(image_sum) / len(train_dataset)

    def make_batch(self, samples: KeypointDataset, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Return (N, 3, H, W) full-body images, half of them flipped, and (N, 1, H, W) masks of random crops."""
        full = self._render_images(samples, self.model.size)
        full[::2] = full[::2].flip(3)
        return full, self._render_masks(crops.sample_partial_boxes(len(samples), rng), self.model.size)

    def train_step(self, batch: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        full, mask = batch
        source = full.roll(1, 0)  # the two domains are unpaired: each partial image comes from another sample
        partial = source * mask

        self.discriminators.requires_grad_(False)
        with self.optimizer_step.autocast():
            inpainted = self.pcn(partial, mask)
            fake_full = partial + (1 - mask) * inpainted
            fake_partial = self.pgn(full, mask)
            restored_full = mask * fake_partial + (1 - mask) * self.pcn(fake_partial, mask)
            cycle_loss = F.l1_loss(self.pgn(fake_full, mask), partial) + F.l1_loss(restored_full, full)
            generator_losses = {
                "gan_full": least_squares_loss(self.full_discriminator(fake_full), 1),
                "gan_partial": least_squares_loss(self.partial_discriminator(fake_partial), 1),
                "cycle": CYCLE_WEIGHT * cycle_loss,
            }
        if self.paired:
            generator_losses["paired"] = PAIRED_WEIGHT * F.l1_loss(inpainted, source)
        generator_losses = self.apply_losses(self.optimizers[0], generator_losses)

        self.discriminators.requires_grad_(True)
        with self.optimizer_step.autocast():
            discriminator_losses = {  # these keys are stored in checkpoints
                "critic_full": discriminator_loss(self.full_discriminator, full, fake_full),
                "critic_partial": discriminator_loss(self.partial_discriminator, partial, fake_partial),
            }
        return generator_losses | self.apply_losses(self.optimizers[1], discriminator_losses)

    def end_epoch(self, epoch: Epoch) -> None:
        super().end_epoch(epoch)
        rng = np.random.default_rng(0)
        image_count = len(self.train_dataset)
        indices = rng.integers(image_count, size=min(8 * image_count, 2048))
        self._update_bn_statistics(self.train_dataset[indices.tolist()], rng)

    @torch.no_grad()
    def _update_bn_statistics(self, dataset: KeypointDataset, rng: np.random.Generator) -> None:
        """Re-estimate the PCN's statistics on real crops: the cycle also feeds it generated ones, inference never."""
        self.pcn.train()
        for samples in iterate_chunks(dataset, 32):
            mask = self._render_masks(crops.sample_partial_boxes(len(samples), rng), self.model.size)
            self.pcn(self._render_images(samples, self.model.size) * mask, mask)
        self.pcn.eval()

    def save_samples(self, dataset: KeypointDataset, path: Path) -> None:
        rng = np.random.default_rng(0)
        samples = dataset[rng.permutation(len(dataset))[:16].tolist()]
        full = self._render_images(samples, crops.CANVAS_SIZE)
        mask = self._render_masks(crops.sample_partial_boxes(len(samples), rng), crops.CANVAS_SIZE)
        rows = {"partial": full * mask, "generated": self.model(full * mask, mask), "original": full}
        write_image_grid(path, {label: pixels.to_arrays(images) for label, images in rows.items()})

    def score(self, dataset: KeypointDataset) -> dict[str, float]:
        """Compute the mean absolute error in [0, 1] on the unobserved region, for crops of 25 % and 50 % area.

        The baselines fill that region with zeros and with the mean training image.
        """
        rng = np.random.default_rng(0)
        errors: dict[str, list[Tensor]] = {}
        for samples in iterate_chunks(dataset, 64):
            full = self._render_images(samples, crops.CANVAS_SIZE)
            for area in ("area25", "area50"):
                mask = self._render_masks(crops.sample_evaluation_boxes(len(samples), rng)[area], crops.CANVAS_SIZE)
                is_unobserved = mask == 0
                fills = {"completed": self.model(full * mask, mask), "zero": 0 * full, "mean_image": self.mean_image}
                for name, fill in fills.items():
                    pixel_errors = (
                        (pixels.denormalize_pixels(fill) - pixels.denormalize_pixels(full)).abs().mean(1, keepdim=True)
                    )
                    image_errors = (pixel_errors * is_unobserved).sum((1, 2, 3)) / is_unobserved.sum((1, 2, 3))
                    errors.setdefault(f"l1_{area}_{name}", []).append(image_errors)
        return {name: torch.cat(values).mean().item() for name, values in errors.items()}
