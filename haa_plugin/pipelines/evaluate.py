"""The evaluation pipeline: from a config to the metrics of a trained model."""

from dataclasses import replace
from pathlib import Path

from haa_plugin import distributed
from haa_plugin.checkpoint import download, pretrained
from haa_plugin.config import resolver
from haa_plugin.config.loader import ConfigFile
from haa_plugin.config.schema import DEFAULTS, OPTION_KEYS, FlatConfig, Settings, to_json_types
from haa_plugin.datasets import validation
from haa_plugin.errors import HAAError
from haa_plugin.evaluation import results
from haa_plugin.evaluation.feature_cache import FeatureCache
from haa_plugin.evaluation.scoring import Metrics
from haa_plugin.inference.backends.exported import GraphBackend, is_graph
from haa_plugin.inference.extractor import Extractor
from haa_plugin.io.files import PathLike, hash_file
from haa_plugin.models.base import Model
from haa_plugin.models.serialization import ModelFile
from haa_plugin.pipelines import seeds
from haa_plugin.pipelines.data import open_datasets
from haa_plugin.utils.device import select_device

TEST_KEYS = OPTION_KEYS | {
    "model.name", "model.load_weights", "model.resume",
    "data.type", "data.root", "data.sources", "data.targets", "data.split_id", "data.save_dir",
    "data.height", "data.width", "data.norm_mean", "data.norm_std",
    "market1501.use_500k_distractors", "cuhk03.labeled_images", "cuhk03.classic_split", "cuhk03.use_metric_cuhk03",
    "test.batch_size", "test.dist_metric", "test.normalize_feature", "test.ranks", "test.rerank", "test.evaluate",
    "test.visrank", "test.visrank_topk", "test.tracklets", "test.flip", "video.seq_len", "video.pooling_method",
    "haa.precision", "haa.device", "haa.backend", "haa.layout", "haa.holdout", "haa.compare_fusion",
}  # fmt: skip
"""The keys that evaluation reads. The others apply only to training."""
_MODEL_KEYS = OPTION_KEYS | {"model.name", "data.norm_mean", "data.norm_std", "haa.compare_fusion"}
"""The keys that cannot apply to an exported graph."""


def run_evaluation(
    config: ConfigFile | None, overrides: FlatConfig, weights: PathLike | None = None, *, strict: bool = True
) -> Metrics:
    """Evaluate a model on the targets, and write ``metrics.json`` and ``tested.json``.

    Args:
        config: The config file, if there is one.
        overrides: The command-line values, by dotted key.
        weights: A weights source, a run directory, or the directory of a multi-seed run. The default is the first of
            ``overrides``' weights, the run in ``data.save_dir``, ``config``'s weights, and a packaged model.
        strict: Whether to reject a training key in ``overrides`` whose value differs from the model's training run.

    Returns:
        The metrics of each target, by dataset name. For several seeds, their means and standard deviations.

    Raises:
        HAAError: If there are no weights, a setting is invalid or has no effect, or a dataset fails validation.
    """
    config = config or ConfigFile({})
    explicit_values = resolver.merge_explicit_values(config, overrides)
    source = weights or _find_weights(explicit_values, overrides)
    device = select_device(explicit_values.get("haa.device"))
    with distributed.join_process_group(device.type == "cuda"):
        directory = Path(source).expanduser()
        if pretrained.resolve_version(source) or not directory.is_dir():
            return _evaluate_model(config, overrides, source, strict=strict)
        if seed_directories := seeds.list_seed_directories(directory):
            return _evaluate_seeds(config, overrides, seed_directories, strict=strict)
        return _evaluate_model(config, overrides, directory / "model.pth", strict=strict)


def _find_weights(explicit_values: FlatConfig, overrides: FlatConfig) -> PathLike:
    if source := overrides.get("model.load_weights") or overrides.get("model.resume"):
        return str(source)
    values = DEFAULTS | explicit_values
    run_directory = Path(resolver.get_output_directory(values, values["model.name"])).expanduser()
    model_path = run_directory / "model.pth"
    if model_path.exists():
        return model_path
    if any(run_directory.glob("seed-*/model.pth")):
        return run_directory
    if source := values["model.load_weights"] or values["model.resume"]:
        return source
    if "data.save_dir" not in explicit_values:
        if "model.name" not in explicit_values:
            return pretrained.DEFAULT_MODEL
        if pretrained.resolve_version(values["model.name"]):
            return values["model.name"]
    raise HAAError(f"no weights to test: {model_path} does not exist; pass --weights FILE")


def _evaluate_seeds(
    config: ConfigFile, overrides: FlatConfig, seed_directories: list[Path], *, strict: bool
) -> Metrics:
    """Evaluate every seed into a new directory of the same layout, which ``haa report`` reads."""
    explicit_values = resolver.merge_explicit_values(config, overrides)
    first_path = seed_directories[0] / "model.pth"
    first_checkpoint = ModelFile.read(first_path)
    settings = _resolve_test_settings(config, overrides, first_path, first_checkpoint, strict=strict)
    parent_directory = _get_output_directory(explicit_values, first_checkpoint.name)
    output_directory = distributed.run_on_rank_zero(lambda: seeds.create_output_directory(parent_directory))
    metrics_by_seed = {}
    for directory in seed_directories:
        path = directory / "model.pth"
        checkpoint = first_checkpoint if path == first_path else ModelFile.read(path)
        seed_values = explicit_values | {"data.save_dir": str(output_directory / directory.name)}
        metrics_by_seed[directory.name] = _score_targets(settings, seed_values, path, checkpoint)
    return seeds.save_summary(output_directory, metrics_by_seed)


def _evaluate_model(config: ConfigFile, overrides: FlatConfig, source: PathLike, *, strict: bool) -> Metrics:
    checkpoint = None if is_graph(source) else ModelFile.read(source)
    settings = _resolve_test_settings(config, overrides, source, checkpoint, strict=strict)
    return _score_targets(settings, resolver.merge_explicit_values(config, overrides), source, checkpoint)


def _resolve_test_settings(
    config: ConfigFile, overrides: FlatConfig, source: PathLike, checkpoint: ModelFile | None, *, strict: bool
) -> Settings:
    explicit_values = resolver.merge_explicit_values(config, overrides)
    if checkpoint and "model.name" in explicit_values:
        checkpoint.get_config(explicit_values["model.name"])  # rejects the name of another model
    if not checkpoint and (model_keys := _MODEL_KEYS & {*overrides, *config.required_keys}):
        raise HAAError(f"{min(model_keys)} has no effect: the exported graph {download.redact_url(source)} is fixed")
    if strict:
        training_values = to_json_types(DEFAULTS) | (checkpoint.checkpoint.get("settings", {}) if checkpoint else {})
        requested_values = to_json_types(explicit_values)
        for key in sorted(overrides.keys() - TEST_KEYS):
            if requested_values[key] != training_values[key]:
                raise HAAError(f"{key} has no effect: it applies to training, not to `haa test`")
    return resolver.resolve_config(config, {key: overrides[key] for key in overrides.keys() & TEST_KEYS}, checkpoint)


def _score_targets(
    settings: Settings, explicit_values: FlatConfig, source: PathLike, checkpoint: ModelFile | None
) -> Metrics:
    has_input_size = checkpoint or explicit_values.keys() & {"data.height", "data.width"}
    model, name = _apply_overrides(checkpoint, settings) if checkpoint else (source, None)
    targets = open_datasets(settings, training=False).targets
    validation.validate_datasets([], targets, checkpoint.trained_on.tolist() if checkpoint else [])
    extractor = Extractor(
        model,
        settings.haa.device,
        name=name,
        input_size=(settings.data.height, settings.data.width) if has_input_size else None,
        backend=settings.haa.backend,
        precision=settings.haa.precision,
        progress=True,
    )
    extractor.read = replace(extractor.read, batch_size=min(extractor.batch_size, settings.test.batch_size))
    backend = extractor.backend
    metadata = {
        "weights": extractor.source or download.get_portable_source(source),
        "sha256": hash_file(backend.file if isinstance(backend, GraphBackend) else download.resolve_file(source)),
        "fingerprint": extractor.fingerprint,
        "model": extractor.description.to_metadata(),
        "backend": backend.name,
        "precision": backend.precision,
        "batch_size": extractor.batch_size,
    }
    return results.evaluate_and_save(
        _get_output_directory(explicit_values, extractor.description.name),
        FeatureCache.from_extractor(extractor, flip=settings.test.flip),
        targets,
        settings.evaluation_config,
        select_device(settings.haa.device),
        metadata=metadata,
        visrank_topk=settings.test.visrank_topk if settings.test.visrank else 0,
    )


def _get_output_directory(explicit_values: FlatConfig, model_name: str) -> Path:
    return Path(explicit_values.get("data.save_dir") or f"log/{model_name}-test").expanduser()


def _apply_overrides(checkpoint: ModelFile, settings: Settings) -> tuple[Model | PathLike, str]:
    """Return the overridden model and its name. If unchanged, return its source, which is faster."""
    stored_config = checkpoint.get_config(settings.model.name)
    training_values = checkpoint.checkpoint.get("settings", {})
    model_overrides = {  # the weights that the model was built from are already in its file
        name: value
        for name, value in settings.model_overrides.items()
        if not (name.endswith("_weights") and value == training_values.get(f"haa.{name}"))
    }
    target_config = stored_config.replace(normalization=(settings.data.norm_mean, settings.data.norm_std))
    if target_config.with_options(**model_overrides) == stored_config:
        return checkpoint.source, stored_config.name
    return checkpoint.build(target_config, model_overrides).eval(), stored_config.name
