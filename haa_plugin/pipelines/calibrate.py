"""The calibration pipeline: from a model and a labeled dataset to a calibration."""

from haa_plugin.config import resolver
from haa_plugin.config.schema import FlatConfig
from haa_plugin.datasets import registry, validation
from haa_plugin.datasets.samples import get_paths
from haa_plugin.errors import ErrorCollector, HAAError
from haa_plugin.inference.backends.exported import is_graph
from haa_plugin.inference.extractor import Extractor
from haa_plugin.models.serialization import ModelFile
from haa_plugin.pipelines.data import get_dataset_name, read_dataset
from haa_plugin.utils.console import print_warning
from haa_plugin.verification import dataset_calibration
from haa_plugin.verification.calibration import Calibration


def run_calibration(dataset: str, cli_overrides: FlatConfig, extractor: Extractor) -> Calibration:
    """Calibrate a model on all identities of a dataset that it was not trained on.

    Args:
        dataset: A directory, a CSV file or a dataset's name.
        cli_overrides: Config values from the command line, such as the data root and the layout.
        extractor: The model.

    Returns:
        The calibration, with the model's fingerprint.

    Raises:
        HAAError: If an image is unreadable, or fewer than 5 identities remain.
    """
    config = resolver.resolve_config(None, cli_overrides | {"data.sources": dataset})
    name = get_dataset_name(dataset, set())
    splits = registry.validate_splits(name, read_dataset(dataset, config, test_share=0))
    prefix = "" if splits.shared_ids else "train "
    samples = [sample._replace(pid=f"{prefix}{sample.pid}") for sample in splits.train]
    samples += dataset_calibration.get_query_identity_samples(splits)
    with ErrorCollector() as errors:
        digests = validation.hash_images(get_paths(samples), errors)
    if extractor.source and not is_graph(extractor.source):
        training_hashes = set(ModelFile.read(extractor.source).trained_on.tolist())
        if training_pids := {sample.pid for sample in samples if digests[sample.path].pixel_hash in training_hashes}:
            print_warning(
                f"{name}: {len(training_pids)} identities are excluded, because the model was trained on them"
            )
            samples = [sample for sample in samples if sample.pid not in training_pids]
    if not samples:
        raise HAAError(f"{name}: the model was trained on all of its identities; calibration needs other ones")
    try:
        return dataset_calibration.calibrate_on_samples(
            samples, lambda paths: {"feature": extractor.compute_features(paths)}, extractor.fingerprint, name
        )
    except HAAError as error:
        raise HAAError(f"{name}: {error}") from error
