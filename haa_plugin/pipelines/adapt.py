"""The adaptation pipeline: from a model and unlabeled crops to a model file for their cameras."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import torch

from haa_plugin.adaptation.self_training import SelfTrainingTask
from haa_plugin.adaptation.unlabeled_dataset import UnlabeledDataset
from haa_plugin.adaptation.whitening import adapt_without_training, is_in_domain
from haa_plugin.checkpoint import download, pretrained
from haa_plugin.datasets import validation
from haa_plugin.datasets.image_cache import ImageCache
from haa_plugin.errors import ErrorCollector, HAAError
from haa_plugin.inference.backends.exported import is_graph
from haa_plugin.io.files import PathLike, hash_file, hash_value, write_bytes
from haa_plugin.models.reid_model import ReIDModel
from haa_plugin.models.serialization import ModelFile, save_model
from haa_plugin.training.runs import RunDirectory
from haa_plugin.training.trainer import Trainer
from haa_plugin.utils.console import print_message
from haa_plugin.utils.device import select_device

DEFAULT_EPOCHS = 5


def adapt(
    images: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    weights: PathLike | None = None,
    layout: str = "",
    epochs: int = DEFAULT_EPOCHS,
    seed: int = 0,
    device: str | None = None,
) -> None:
    """Adapt a model to the cameras of unlabeled images. Repeating an interrupted call resumes it.

    If the images are already in the model's domain, the weights file is copied unchanged.

    Args:
        images: Person crops: image files, directories or CSV files.
        out: The model file to write, which must not exist.
        weights: The haa-plugin model to start from. Defaults to ``haa_small``.
        layout: A pattern that reads cameras and tracks from paths, such as ``{camera}/{track}/*``.
        epochs: The number of self-training epochs. With 0, only camera normalization and whitening are fitted.
        seed: The seed of sampling and augmentation.
        device: The device. By default the GPU, if there is one.

    Raises:
        HAAError: ``out`` exists, ``weights`` is not a haa-plugin model, or the images are unreadable, too few or
            too many.
    """
    output_path = Path(out)
    weights = weights or pretrained.DEFAULT_MODEL
    torch_device = select_device(device)
    for name, value in (("epochs", epochs), ("seed", seed)):
        if value < 0:
            raise HAAError(f"{name} must be >= 0, got {value}")
    if output_path.exists():
        raise HAAError(f"{output_path}: already exists, and a gallery may depend on it; choose another output path")
    model_file = None if is_graph(weights) else ModelFile.read(weights)
    if not (model_file and model_file.name and model_file.get_config().options):
        raise HAAError(
            f"{download.redact_url(weights)}: weights must be a haa-plugin model, not an export or torchreid's"
        )
    dataset = UnlabeledDataset.read([images] if isinstance(images, str | os.PathLike) else images, layout)
    print_message(f"Adapting {model_file.name} to {dataset}")
    model = model_file.build(model_file.get_config(), {"centred": True}).eval().to(torch_device)
    assert isinstance(model, ReIDModel)
    if is_in_domain(model, dataset, torch_device):
        write_bytes(output_path, download.resolve_file(weights).read_bytes())
        print_message(f"These images are already in the model's domain, so it is written unchanged: {output_path}")
        return
    training_image_hashes = set(model_file.trained_on.tolist())
    work_directory = Path(f"{output_path}.unfinished")
    if epochs:
        image_hashes = _run_self_training(model, dataset, torch_device, work_directory, weights, epochs, seed)
        training_image_hashes.update(image_hashes)
    adapt_without_training(model, dataset, torch_device)
    save_model(model, output_path, trained_on=torch.tensor(sorted(training_image_hashes), dtype=torch.long))
    if epochs:
        shutil.rmtree(work_directory)
    print_message(f"Wrote {output_path}. Its features differ from the original model's: index and calibrate again")


def _run_self_training(
    model: ReIDModel,
    dataset: UnlabeledDataset,
    device: torch.device,
    work_directory: Path,
    weights: PathLike,
    epochs: int,
    seed: int,
) -> list[int]:
    """Train ``model`` in place, and return the pixel hashes of its training images."""
    with ErrorCollector() as errors:
        digests_by_path = validation.hash_images(dataset.paths, errors)
    image_digests = [digests_by_path[path] for path in dataset.paths]
    image_hashes = [image_digest.pixel_hash for image_digest in image_digests]
    settings = {
        "epochs": epochs,
        "seed": seed,
        "images": hash_value([image_hashes, dataset.cameras.tolist(), dataset.tracklets.tolist()]),
        "weights": hash_file(download.resolve_file(weights)),
    }
    image_sizes = (image_digest.shape for image_digest in image_digests)
    task = SelfTrainingTask(model, dataset, ImageCache(dataset.paths, image_sizes, model.input_size, device))
    with Trainer(task, RunDirectory(work_directory, settings, ["model.pth"]), epochs=epochs, seed=seed) as trainer:
        for _ in trainer:
            pass
    return image_hashes
