"""Training of the auxiliary models (localizer, joint detector, hallucinator): their base task and their run."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from haa_plugin.checkpoint.auxiliary import save_auxiliary_model
from haa_plugin.datasets.annotations import KeypointDataset
from haa_plugin.datasets.synthetic.renderer import generate_synthetic_images
from haa_plugin.errors import HAAError
from haa_plugin.io.files import hash_value, write_json
from haa_plugin.training.runs import RunDirectory
from haa_plugin.training.tasks.base import OptimizerStep, Task
from haa_plugin.training.trainer import Trainer
from haa_plugin.utils.precision import select_dtype

MIN_IDENTITY_COUNT = 3


class AuxiliaryTask[AnyBatch](Task[AnyBatch]):
    """The base class of the tasks that train an auxiliary model.

    Args:
        network: All trainable modules, including those that only training needs.
        optimizers: Their optimizers.
        device: The training device.
        **settings: Further values that must be equal for a run to resume.

    Attributes:
        name: The auxiliary model's name, and the stem of its file.
        part: The module that is saved.
        options: The constructor arguments of ``part``.
    """

    name: ClassVar[str]
    batch_size = 64
    warmup_fraction = 0.04
    cosine_decay = True
    model: nn.Module
    train_dataset: KeypointDataset

    def __init__(
        self, network: nn.Module, optimizers: list[torch.optim.Optimizer], device: torch.device, **settings: object
    ) -> None:
        has_bf16 = select_dtype("auto", device) == torch.bfloat16  # fp16 is unsuited to coordinates and GANs
        super().__init__(network, optimizers, OptimizerStep(device, torch.bfloat16 if has_bf16 else torch.float32))
        self.device = device
        self.settings = settings
        self.options: Mapping[str, object] = {}

    def filter_labeled(self, dataset: KeypointDataset) -> KeypointDataset:
        """Return the images that have the labels that this task requires."""
        return dataset

    def prepare(self, train_dataset: KeypointDataset) -> None:
        """Set the training set, before the first epoch."""
        self.train_dataset = train_dataset

    def sample_batch_indices(self, rng: np.random.Generator) -> Tensor:
        step_count = max(1, len(self.train_dataset) // self.batch_size)
        indices = rng.permutation(len(self.train_dataset))[: step_count * self.batch_size]
        return torch.from_numpy(indices.reshape(step_count, -1))

    def iterate_batches(self, batch_indices: Tensor, rng: np.random.Generator) -> Iterator[AnyBatch]:
        return (self.make_batch(self.train_dataset[indices], rng) for indices in batch_indices.tolist())

    @abstractmethod
    def make_batch(self, samples: KeypointDataset, rng: np.random.Generator) -> AnyBatch:
        """Augment ``samples`` into the input of one training step."""

    def apply_losses(self, optimizer: torch.optim.Optimizer, losses: dict[str, Tensor]) -> dict[str, Tensor]:
        """Take one ``optimizer`` step on the sum of ``losses``, and return them detached."""
        self.optimizer_step(optimizer, torch.stack(list(losses.values())).sum())
        return {name: loss.detach() for name, loss in losses.items()}

    def save_samples(self, dataset: KeypointDataset, path: Path) -> None:
        """Write an image of the current outputs on ``dataset``, if the task has visual outputs."""

    @abstractmethod
    def score(self, dataset: KeypointDataset) -> dict[str, float]:
        """Compute the validation metrics on ``dataset``, by name."""


def iterate_chunks(dataset: KeypointDataset, size: int = 256) -> Iterator[KeypointDataset]:
    """Yield consecutive subsets of ``dataset``, of at most ``size`` images."""
    return (dataset[range(start, min(start + size, len(dataset)))] for start in range(0, len(dataset), size))


def split_by_identity(dataset: KeypointDataset, seed: int) -> tuple[KeypointDataset, KeypointDataset]:
    """Split ``dataset`` into a training set and a validation set of 5 % of the identities, and at least one.

    Raises:
        HAAError: There are fewer than :data:`MIN_IDENTITY_COUNT` identities.
    """
    pids = sorted(set(dataset.pids))
    if len(pids) < MIN_IDENTITY_COUNT:
        raise HAAError(f"training requires valid labels for at least {MIN_IDENTITY_COUNT} identities, got {len(pids)}")
    validation_pids = set(np.random.default_rng(seed).permutation(pids)[: max(1, len(pids) // 20)].tolist())
    is_validation = np.array([pid in validation_pids for pid in dataset.pids])
    return dataset[np.flatnonzero(~is_validation).tolist()], dataset[np.flatnonzero(is_validation).tolist()]


def _hash_dataset(dataset: KeypointDataset) -> str:
    pixel_sums = [int(image.sum()) for image in dataset.images]
    return hash_value([dataset.pids, dataset.boxes.tolist(), dataset.joints.points.sum().item(), pixel_sums])


def train_auxiliary_model(
    task: AuxiliaryTask,
    dataset: KeypointDataset,
    output_directory: Path,
    *,
    epochs: int,
    synthetic_ratio: float = 0.06,
    seed: int = 0,
) -> dict[str, float]:
    """Train an auxiliary model. Repeating an interrupted call resumes it.

    Args:
        task: The task.
        dataset: Full-body images, of which 5 % of the identities are held out for validation.
        output_directory: Receives ``<name>.pth`` and ``scores.json``.
        epochs: The number of epochs.
        synthetic_ratio: The synthetic pedestrians to add per real image, so that the model also works on those.
        seed: The seed of the split, sampling and augmentation.

    Returns:
        The validation metrics.

    Raises:
        HAAError: There are too few labeled identities, or ``output_directory`` holds another run.
    """
    train_dataset, validation_dataset = split_by_identity(task.filter_labeled(dataset), seed)
    settings = {  # these keys are stored in checkpoints
        "part": task.name,
        "epochs": epochs,
        "drawn": synthetic_ratio,
        "seed": seed,
        "data": _hash_dataset(dataset),
        **task.settings,
        **task.options,
    }
    model_path = output_directory / f"{task.name}.pth"
    run_directory = RunDirectory(output_directory, settings, (model_path.name, "scores.json", "samples"))
    if synthetic_count := round(synthetic_ratio * len(train_dataset)):
        train_dataset += generate_synthetic_images(synthetic_count, seed)
    task.prepare(train_dataset)
    with Trainer(task, run_directory, epochs=epochs, seed=seed) as trainer:
        run_directory.log(
            f"Training the {task.name} on {len(train_dataset)} images, "
            f"with {len(validation_dataset)} images of other identities for validation"
        )
        for epoch in trainer:
            task.save_samples(validation_dataset, output_directory / "samples" / f"epoch_{epoch.index + 1:03d}.png")
        task.network.eval()
        scores = task.score(validation_dataset)
        save_auxiliary_model(
            model_path, task.name, task.model, task.options, settings=run_directory.settings, scores=scores
        )
        write_json(output_directory / "scores.json", scores)
        run_directory.log("Validation scores: " + "  ".join(f"{name} {value:.3f}" for name, value in scores.items()))
        run_directory.log(f"Wrote {model_path}")
    return scores
