"""Building a torchreid data manager from a config and datasets that are already read."""

import contextlib
import inspect
import io
import warnings
from collections import Counter
from collections.abc import Mapping
from functools import partial

from haa_plugin.config.schema import Settings
from haa_plugin.datasets import registry
from haa_plugin.datasets.samples import Splits
from haa_plugin.errors import HAAError
from haa_plugin.torchreid_compat import api
from haa_plugin.torchreid_compat.datasets import SplitsDataset, build_video_dataset, validate_dataset_role

_MANAGER_DATA_KEYS = {"root", "height", "width", "k_tfm", "norm_mean", "norm_std", "combineall", "workers"}


def get_dataset_arguments(settings: Settings) -> dict[str, object]:
    """Return the keywords that torchreid passes to every dataset's constructor."""
    return {
        "split_id": settings.data.split_id,
        "cuhk03_labeled": settings.cuhk03.labeled_images,
        "cuhk03_classic_split": settings.cuhk03.classic_split,
        "market1501_500k": settings.market1501.use_500k_distractors,
    }


def build_data_manager(
    settings: Settings, sources: Mapping[str, Splits], targets: Mapping[str, Splits], *, use_gpu: bool
) -> api.DataManager:
    """Build torchreid's image or video data manager.

    Args:
        settings: The resolved config.
        sources: The training datasets, by name.
        targets: The evaluation datasets, by name.
        use_gpu: Whether the loaders pin memory.

    Returns:
        The data manager.

    Raises:
        HAAError: If there is no usable source, a target would be trained on, or the sampler cannot fill a batch.
    """
    if not sources:
        raise HAAError("data.sources is empty")
    if settings.data.combineall and (overlap := sources.keys() & targets.keys()):
        raise HAAError(
            f"data.combineall trains on the test identities of {min(overlap)}, so it cannot also be a target"
        )
    for name, splits in sources.items():
        validate_dataset_role(name, splits, source=True)
    _validate_batch_size(settings, sources)

    datasets = {**sources, **targets}
    arguments = settings.data.model_dump(include=_MANAGER_DATA_KEYS)
    arguments |= settings.sampler.model_dump() | get_dataset_arguments(settings)
    if settings.is_video:
        manager_class = api.VideoDataManager
        factories = {name: partial(build_video_dataset, name, splits) for name, splits in datasets.items()}
        parameters = inspect.signature(manager_class).parameters
        arguments = {
            key: value for key, value in (arguments | settings.video.model_dump()).items() if key in parameters
        }
    else:
        manager_class = api.ImageDataManager
        factories = {
            name: partial(SplitsDataset, name, splits)
            for name, splits in datasets.items()
            if name not in api.DATASETS or registry.has_builtin_reader(name)
        }
    # The constructor prints several screens of summaries, and warns about workers that the fast loader never starts.
    with (
        api.register_temporarily(factories, video=settings.is_video),
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        return manager_class(
            sources=list(sources),
            targets=list(targets),
            use_gpu=use_gpu,
            batch_size_train=settings.train.batch_size,
            batch_size_test=settings.test.batch_size,
            transforms=list(settings.data.transforms),
            **arguments,
        )


def _validate_batch_size(settings: Settings, sources: Mapping[str, Splits]) -> None:
    """Reject a batch size for which torchreid's samplers would fail an assertion or loop forever."""
    batch_size = settings.train.batch_size
    sampler = settings.sampler
    samples = [
        (name, sample)
        for name, splits in sources.items()
        for sample in (splits.train + splits.test_samples if settings.data.combineall else splits.train)
    ]
    if sampler.train_sampler == "RandomIdentitySampler":
        identity_count = len({(name, sample.pid) for name, sample in samples})
        _validate_identity_batches(batch_size, sampler.num_instances, identity_count)
    elif sampler.train_sampler == "RandomDomainSampler":
        camera_sizes = Counter((name, sample.camera) for name, sample in samples)
        _validate_grouped_batches(batch_size, "sampler.num_cams", sampler.num_cams, list(camera_sizes.values()))
    elif sampler.train_sampler == "RandomDatasetSampler":
        source_sizes = Counter(name for name, _ in samples)
        _validate_grouped_batches(batch_size, "sampler.num_datasets", sampler.num_datasets, list(source_sizes.values()))


def _validate_identity_batches(batch_size: int, instance_count: int, identity_count: int) -> None:
    if batch_size % instance_count or batch_size < 2 * instance_count:
        raise HAAError(
            f"train.batch_size must be a multiple of sampler.num_instances ({instance_count}) and at least "
            f"{2 * instance_count}, got {batch_size}"
        )
    if identity_count < batch_size // instance_count:
        raise HAAError(
            f"too few identities for the batch: {identity_count} in training, but train.batch_size {batch_size} "
            f"needs {batch_size // instance_count}. Lower it to {identity_count * instance_count}"
        )


def _validate_grouped_batches(batch_size: int, key: str, groups_per_batch: int, group_sizes: list[int]) -> None:
    group_count = groups_per_batch or len(group_sizes)
    if group_count > len(group_sizes) or batch_size % group_count or batch_size // group_count > min(group_sizes):
        raise HAAError(
            f"train.batch_size {batch_size} cannot be drawn equally from {group_count} ({key}) of {len(group_sizes)} "
            f"groups, the smallest of which has {min(group_sizes)} images"
        )
