"""Resolving a config file, command-line overrides and a model file into one ``Settings``."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from haa_plugin.checkpoint import pretrained
from haa_plugin.config import default_recipes, loader
from haa_plugin.config.loader import ConfigFile
from haa_plugin.config.schema import DEFAULTS, OPTION_KEYS, FlatConfig, Settings, get_model_overrides, parse_values
from haa_plugin.datasets.samples import Splits, group_by_identity
from haa_plugin.errors import HAAError
from haa_plugin.models.config import ModelConfig
from haa_plugin.models.options import Options
from haa_plugin.models.serialization import ModelFile
from haa_plugin.models.variants import get_default_config
from haa_plugin.torchreid_compat import api
from haa_plugin.utils.console import escape_control_characters

FINETUNE_MAX_BATCH_SIZE = 48
FINETUNE_STEP_COUNT = 300
FINETUNE_MIN_EPOCHS = 4
FINETUNE_MAX_EPOCHS = 30


def get_default_root() -> str:
    """Return the dataset root that applies when ``data.root`` is not set."""
    return os.environ.get("HAA_DATA") or "reid-data"


def merge_explicit_values(config: ConfigFile | None, overrides: FlatConfig) -> FlatConfig:
    """Return the validated values that ``config`` and ``overrides`` set, without any default."""
    return parse_values((config.values if config else {}) | overrides)


def read_initial_checkpoint(config: ConfigFile | None, overrides: FlatConfig) -> ModelFile | None:
    """Read the model file that training starts from.

    Args:
        config: The config file, if there is one.
        overrides: The command-line values.

    Returns:
        The file that is loaded or resumed, else the trained model that ``model.name`` names, else the default trained
        model if nothing describes a model. None if training starts from a backbone.

    Raises:
        HAAError: If both ``model.load_weights`` and ``model.resume`` are set, or the file cannot be read.
    """
    values = DEFAULTS | merge_explicit_values(config, overrides)
    if values["model.load_weights"] and values["model.resume"]:
        raise HAAError("set either model.load_weights or model.resume, not both")
    source = values["model.load_weights"] or values["model.resume"]
    if not source and values["model.pretrained"]:
        describes_model = config is not None or overrides.keys() & {"model.name", *OPTION_KEYS}
        source = pretrained.resolve_version(values["model.name"]) if describes_model else pretrained.DEFAULT_MODEL
    return ModelFile.read(source) if source else None


def resolve_config(config: ConfigFile | None, overrides: FlatConfig, checkpoint: ModelFile | None = None) -> Settings:
    """Merge every source of values into one config.

    Each overrides those before it: the schema's defaults, the model's default recipe (only without ``config``),
    ``checkpoint``, ``config``, ``overrides``.

    Args:
        config: The config file, if there is one.
        overrides: The command-line values, by dotted key.
        checkpoint: The model file to start from or to evaluate. It supplies the name, options and input format.

    Returns:
        The settings, with absolute dataset paths.

    Raises:
        HAAError: If a key is unknown or invalid, or was set by the user but has no effect.
    """
    explicit_values = merge_explicit_values(config, overrides)
    model = _select_model(explicit_values.get("model.name"), checkpoint)
    options = _apply_model_overrides(model, explicit_values)
    values = dict(DEFAULTS)
    data_dependent_keys = set()
    if config is None and _is_finetuning(explicit_values, checkpoint):
        values |= loader.read_config(default_recipes.FINETUNE_RECIPE).values
        data_dependent_keys = {"train.batch_size", "train.max_epoch"}
    elif config is None:
        values |= loader.read_config(default_recipes.select_recipe(model, options)).values
        values.pop("haa.brighten", None)
        if checkpoint is None and _can_brighten(options, explicit_values):
            data_dependent_keys = {"haa.brighten"}
    values["model.name"] = model.name
    if checkpoint:
        values["data.height"], values["data.width"] = model.input_size
        values["data.norm_mean"], values["data.norm_std"] = model.normalization
    values |= explicit_values
    values |= _resolve_paths(values, model.name)
    settings = Settings.from_flat(values, options, frozenset(data_dependent_keys - explicit_values.keys()))
    _reject_unused_keys(settings, config, overrides)
    return settings


def apply_dataset_defaults(settings: Settings, sources: Mapping[str, Splits], *, has_partial_views: bool) -> Settings:
    """Fill in ``settings.data_dependent_keys``, whose defaults can be computed only once the datasets are read.

    Args:
        settings: The resolved config.
        sources: The training datasets.
        has_partial_views: Whether any source or target holds partial views. Automatic exposure then stays off, because
            it would mistake a crop of dark clothes for low light.

    Returns:
        A copy of ``settings``.
    """
    keys = settings.data_dependent_keys
    if keys - {"haa.brighten"}:
        defaults = _compute_finetune_defaults(settings, sources.values())
        settings = settings.with_values({key: value for key, value in defaults.items() if key in keys})
    if "haa.brighten" in keys and settings.options and not has_partial_views:
        options = settings.options.replace(brighten=True)
        model_overrides = {"brighten": True} | settings.model_overrides
        settings = settings.model_copy(update={"options": options, "model_overrides": model_overrides})
    return settings


def get_output_directory(values: FlatConfig, model_name: str) -> str:
    """Return ``data.save_dir`` of ``values``, which defaults to ``log/<model_name>-<sources>``."""
    source_names = "+".join(
        escape_control_characters(Path(source).stem) for source in _locate_datasets(values["data.sources"])
    )
    return values["data.save_dir"] or f"log/{model_name}-{source_names}"


def _select_model(name: str | None, checkpoint: ModelFile | None) -> ModelConfig:
    """Return the model in ``checkpoint``, unless ``name`` is that of another one."""
    if checkpoint and not checkpoint.name:
        return checkpoint.get_config(name)
    if checkpoint and (name is None or checkpoint.matches_name(name)):
        return checkpoint.get_config()
    return get_default_config(DEFAULTS["model.name"] if name is None else name)


def _apply_model_overrides(model: ModelConfig, explicit_values: FlatConfig) -> Options | None:
    model_overrides = get_model_overrides(explicit_values)
    if model.options is None:
        model_overrides.pop("backbone_weights", None)  # the only option that torchreid's models accept
    return model.with_options(**model_overrides).options


def _is_finetuning(explicit_values: FlatConfig, checkpoint: ModelFile | None) -> bool:
    """Return whether the run starts from a packaged model, or from one derived from it, and keeps its architecture."""
    if not checkpoint or checkpoint.name not in pretrained.VERSIONS or explicit_values.get("model.resume"):
        return False
    return pretrained.resolve_version(explicit_values.get("model.name", checkpoint.name)) is not None


def _can_brighten(options: Options | None, explicit_values: FlatConfig) -> bool:
    if options is None or default_recipes.is_partial_view_model(options):
        return False
    return not explicit_values.keys() & {"data.norm_mean", "data.norm_std"}


def _compute_finetune_defaults(settings: Settings, sources: Iterable[Splits]) -> FlatConfig:
    """Return a batch size that the identities can fill, and the epochs for about ``FINETUNE_STEP_COUNT`` steps."""
    image_counts = [len(samples) for splits in sources for samples in group_by_identity(splits.train).values()]
    instance_count = settings.sampler.num_instances
    frame_count = settings.video.seq_len if settings.is_video else 1
    identities_per_batch = min(FINETUNE_MAX_BATCH_SIZE // (instance_count * frame_count), len(image_counts) // 2)
    batch_size = instance_count * max(2, identities_per_batch)
    steps_per_epoch = max(1, sum(image_counts) // (batch_size * frame_count))
    epoch_count = max(FINETUNE_MIN_EPOCHS, min(FINETUNE_MAX_EPOCHS, FINETUNE_STEP_COUNT // steps_per_epoch))
    return {"train.batch_size": batch_size, "train.max_epoch": epoch_count}


def _resolve_paths(values: FlatConfig, model_name: str) -> FlatConfig:
    return {
        "data.root": os.path.abspath(os.path.expanduser(values["data.root"] or get_default_root())),
        "data.sources": _locate_datasets(values["data.sources"]),
        "data.targets": _locate_datasets(values["data.targets"] or values["data.sources"]),
        "data.save_dir": get_output_directory(values, model_name),
    }


def _locate_datasets(datasets: Sequence[str]) -> list[str]:
    """Make paths absolute, so that the saved config works from any directory. Registered names are unchanged."""
    locations = []
    for dataset in datasets:
        path = os.path.expanduser(dataset)
        is_path = dataset not in api.DATASETS and os.path.exists(path)
        locations.append(os.path.abspath(path) if is_path else dataset)
    return locations


def _reject_unused_keys(settings: Settings, config: ConfigFile | None, overrides: FlatConfig) -> None:
    for key, requirement in settings.find_unused_keys().items():
        if settings[key] == DEFAULTS[key]:
            continue
        message = f"{key} has no effect: it requires {requirement.description}"
        if key in overrides:
            raise HAAError(message)
        if config and key in config.required_keys:
            # A key that only the command line has made unused is no error of the file.
            file_settings = Settings.from_flat(config.values, settings.options).replace(data=settings.data)
            if key in file_settings.find_unused_keys():
                raise HAAError(f"{config.origin}: {message}")
