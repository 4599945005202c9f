"""The training pipeline: from a config to a trained and evaluated model."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from haa_plugin import distributed
from haa_plugin.config import loader, resolver
from haa_plugin.config.loader import ConfigFile
from haa_plugin.config.schema import KEYS, OPTION_KEYS, FlatConfig, Settings, flatten_config
from haa_plugin.errors import HAAError, require_choice
from haa_plugin.evaluation.scoring import Metrics
from haa_plugin.io.files import PathLike
from haa_plugin.models.serialization import ModelFile
from haa_plugin.pipelines import seeds as seed_runs
from haa_plugin.pipelines.data import Datasets, open_datasets
from haa_plugin.pipelines.evaluate import run_evaluation
from haa_plugin.torchreid_compat.data_manager import TorchreidDataModule
from haa_plugin.torchreid_compat.manager_factory import build_data_manager
from haa_plugin.training import initialization
from haa_plugin.training.evaluator import Evaluator
from haa_plugin.training.losses.reid import Loss
from haa_plugin.training.metadata import RunMetadata
from haa_plugin.training.optim import factory
from haa_plugin.training.reid_trainer import ReIDTrainer
from haa_plugin.transforms.augmentation import Augmentation
from haa_plugin.utils.device import select_device
from haa_plugin.utils.registry import ComponentSpec
from haa_plugin.utils.seed import seed_everything


def train(
    config: PathLike | None = None,
    *,
    losses: Sequence[Loss | ComponentSpec] | None = None,
    augmentations: Sequence[Augmentation | ComponentSpec] | None = None,
    seeds: int = 1,
    **settings: object,
) -> Metrics:
    """Train and evaluate a model, as ``haa train`` does. The same call resumes an interrupted run.

    Args:
        config: A config file, or the name of a packaged recipe.
        losses: Extra losses, as instances, names or mappings. They replace ``haa.losses``.
        augmentations: Batch augmentations, in the same forms. They replace ``haa.augmentations``.
        seeds: The number of runs, with consecutive seeds.
        **settings: Config values, by the last part of their key (``sources``, ``lr``) or as whole sections
            (``loss={"name": "triplet"}``). ``model`` and ``loss`` may be just a name.

    Returns:
        The metrics of each target, by dataset name. For several seeds, their means and standard deviations.

    Raises:
        HAAError: If a setting or dataset is invalid, the output directory holds a different run, or training diverges.
    """
    overrides = _parse_keywords(settings)
    loss_instances = [loss for loss in losses or () if isinstance(loss, Loss)]
    augmentation_instances = [item for item in augmentations or () if isinstance(item, Augmentation)]
    if losses is not None:
        overrides["haa.losses"] = [loss for loss in losses if not isinstance(loss, Loss)]
    if augmentations is not None:
        overrides["haa.augmentations"] = [item for item in augmentations if not isinstance(item, Augmentation)]
    config_file = loader.read_config(config) if config else None
    return run_training(config_file, overrides, loss_instances, augmentation_instances, seed_count=seeds)


def _parse_keywords(keywords: Mapping[str, object]) -> FlatConfig:
    keys_by_short_name = {"model": "model.name", "loss": "loss.name"}
    for key in (*KEYS, *OPTION_KEYS):
        keys_by_short_name.setdefault(key.rpartition(".")[2], key)
    overrides: FlatConfig = {}
    for keyword, value in keywords.items():
        if isinstance(value, Mapping) or "." in keyword:
            overrides.update(flatten_config({keyword: value}))
        else:
            require_choice("setting", keyword, keys_by_short_name)
            overrides[keys_by_short_name[keyword]] = value
    return overrides


def run_training(
    config: ConfigFile | None,
    overrides: FlatConfig,
    losses: Sequence[Loss] = (),
    augmentations: Sequence[Augmentation] = (),
    *,
    seed_count: int = 1,
) -> Metrics:
    """Resolve the config once, and train with it.

    Args:
        config: The config file, if there is one.
        overrides: The command-line values, by dotted key.
        losses: Losses to add to those that the config names.
        augmentations: Augmentations to apply after those that the config names.
        seed_count: The number of runs from ``train.seed`` on. Several go into directories such as ``seed-1``.

    Returns:
        As :func:`train`.

    Raises:
        HAAError: As :func:`train`.
    """
    if seed_count < 1:
        raise HAAError(f"seeds must be >= 1, got {seed_count}")
    if resolver.merge_explicit_values(config, overrides).get("test.evaluate"):
        if seed_count > 1:
            raise HAAError("seeds has no effect: test.evaluate does not train")
        return run_evaluation(config, overrides, strict=False)
    if overrides.get("haa.backend", "auto") != "auto":
        raise HAAError("haa.backend has no effect: it applies to `haa test`, and training runs in torch")

    checkpoint = resolver.read_initial_checkpoint(config, overrides)
    settings = resolver.resolve_config(config, overrides, checkpoint)
    output_directory = Path(settings.data.save_dir).expanduser()
    if seed_count > 1 and (output_directory / "last.pth").exists():
        raise HAAError(f"{output_directory}: holds a single run; choose another data.save_dir for the seeds")
    use_gpu = select_device(settings.haa.device).type == "cuda"
    with distributed.join_process_group(use_gpu):
        device = torch.device("cuda", torch.cuda.current_device()) if use_gpu else torch.device("cpu")
        datasets = open_datasets(settings)
        settings = resolver.apply_dataset_defaults(
            settings, datasets.sources, has_partial_views=datasets.has_partial_views
        )
        if seed_count == 1:
            return _train_model(settings, datasets, checkpoint, device, losses, augmentations)
        metrics_by_seed = {}
        for seed in range(settings.train.seed, settings.train.seed + seed_count):
            name = f"seed-{seed}"
            seed_settings = settings.with_values({"train.seed": seed, "data.save_dir": output_directory / name})
            components = copy.deepcopy((losses, augmentations))  # they may have state
            metrics_by_seed[name] = _train_model(seed_settings, datasets, checkpoint, device, *components)
        return seed_runs.save_summary(output_directory, metrics_by_seed)


def _train_model(
    settings: Settings,
    datasets: Datasets,
    checkpoint: ModelFile | None,
    device: torch.device,
    losses: Sequence[Loss],
    augmentations: Sequence[Augmentation],
) -> Metrics:
    manager = build_data_manager(settings, datasets.sources, datasets.targets, use_gpu=device.type == "cuda")
    seed_everything(settings.train.seed)
    model = initialization.build_initial_model(settings, manager.num_train_pids, checkpoint).to(device)
    optimizer = factory.build_optimizer(settings, model)
    scheduler = factory.build_scheduler(settings, optimizer)
    metadata = RunMetadata.from_settings(settings, checkpoint)
    if checkpoint and settings.model.resume:
        settings = settings.with_values({"train.start_epoch": initialization.resume_optimizer(optimizer, checkpoint)})
    data = TorchreidDataModule(manager)
    evaluator = Evaluator(model, data, device, settings.haa.precision, settings.test.batch_size)
    trainer = ReIDTrainer(
        settings, evaluator, optimizer, scheduler, metadata, losses=losses, augmentations=augmentations
    )
    return trainer.run(settings.evaluation_config)
