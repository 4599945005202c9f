"""The report pipeline: from a run directory, or weights and datasets, to an HTML report."""

from pathlib import Path

from haa_plugin.checkpoint import pretrained
from haa_plugin.config import loader, resolver
from haa_plugin.config.schema import OPTION_KEYS, FlatConfig
from haa_plugin.datasets import validation
from haa_plugin.errors import HAAError
from haa_plugin.inference.backends.exported import is_graph
from haa_plugin.inference.extractor import Extractor
from haa_plugin.io.files import PathLike
from haa_plugin.models.serialization import ModelFile
from haa_plugin.pipelines.data import open_datasets
from haa_plugin.visualization.evaluation import write_report


def run_report(
    output_path: Path,
    run_directory: Path | None,
    overrides: FlatConfig,
    *,
    weights: PathLike | None = None,
    name: str | None = None,
    device: str | None = None,
) -> None:
    """Evaluate a model and write its HTML report.

    Args:
        output_path: The HTML file.
        run_directory: A finished run, which supplies the default weights, datasets and distance metric.
        overrides: The command-line values, by dotted key.
        weights: The model. The default is the run's, or else the default packaged model.
        name: The model's name, if ``weights`` does not store it.
        device: The device of feature extraction.

    Raises:
        HAAError: If no dataset is named, or the weights or a dataset are invalid.
    """
    weights = weights or (run_directory / "model.pth" if run_directory else pretrained.DEFAULT_MODEL)
    checkpoint = None if is_graph(weights) else ModelFile.read(weights)
    run_values: FlatConfig = {}
    if run_directory and (run_directory / "config.yaml").exists():
        run_values = loader.read_config(run_directory / "config.yaml").values
    ignored_keys = set(OPTION_KEYS)
    if "data.targets" in overrides:
        ignored_keys |= {"haa.holdout", "haa.layout"}
    elif not run_values:
        raise HAAError("no datasets to report on; pass --targets")
    values = {key: value for key, value in run_values.items() if key not in ignored_keys}
    if checkpoint:
        values["model.name"] = checkpoint.get_config(name).name
    settings = resolver.resolve_config(loader.ConfigFile(values), overrides, checkpoint)

    targets = open_datasets(settings, training=False).targets
    validation.validate_datasets([], targets, checkpoint.trained_on.tolist() if checkpoint else [])
    backend = "torch" if checkpoint else "auto"  # only torch gives activation maps
    extractor = Extractor(weights, device, name=name, backend=backend, progress=True)
    protocol = settings.evaluation_config.replace(rerank=False, flip=False, use_metric_cuhk03=False, compare_fusion=())
    history = checkpoint.checkpoint.get("history", []) if checkpoint else []
    write_report(output_path, extractor, targets, protocol, history=history)
