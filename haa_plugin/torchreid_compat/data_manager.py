"""A torchreid data manager as the trainer's data module."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter

import torch
from torch import Tensor
from torch.utils.data import DataLoader, default_collate
from torchvision.transforms import Normalize

from haa_plugin.datasets import validation
from haa_plugin.datasets.samples import SamplePath, Splits, from_records
from haa_plugin.evaluation.feature_cache import FeatureCache, extract_branch_features
from haa_plugin.inference.extractor import Extractor
from haa_plugin.io.files import hash_value
from haa_plugin.models.base import Model
from haa_plugin.torchreid_compat import api
from haa_plugin.torchreid_compat.datasets import ImageDataset, SplitsDataset
from haa_plugin.torchreid_compat.video import FrameManager
from haa_plugin.training.batches import TrainingBatches, load_images
from haa_plugin.training.data_module import DataModule
from haa_plugin.transforms.torchreid_batched import BatchedTorchreidTransforms


def _get_dataset(loader: DataLoader) -> api.ImageDataset:
    return loader.dataset


def get_batched_transforms(loader: DataLoader) -> BatchedTorchreidTransforms | None:
    """Return the batched equivalent of what ``loader`` does to an image, or None if the user has customized it."""
    dataset = _get_dataset(loader)
    has_builtin_reader = type(dataset).__getitem__ in (api.ImageDataset.__getitem__, ImageDataset.__getitem__)
    if has_builtin_reader and dataset.k_tfm == 1 and loader.collate_fn is default_collate:
        return BatchedTorchreidTransforms.from_torchreid(dataset.transform)
    return None


class TorchreidDataModule(DataModule):
    """Reads the samples, sampler and transforms of a torchreid data manager.

    Args:
        manager: An image or video data manager. A video manager's tracklets are read as frames.
    """

    def __init__(self, manager: api.DataManager) -> None:
        self.is_video = isinstance(manager, api.VideoDataManager)
        self.manager: api.DataManager = FrameManager(manager) if self.is_video else manager

    @property
    def input_size(self) -> tuple[int, int]:
        return self.manager.height, self.manager.width

    def set_input_format(self, model: Model) -> None:
        changes: dict[str, object] = {"input_size": self.input_size}
        for transform in getattr(self.manager.transform_te, "transforms", ()):
            if isinstance(transform, Normalize):
                changes["normalization"] = [list(map(float, transform.mean)), list(map(float, transform.std))]
        model.set_config(model.description.replace(**changes))

    def get_targets(self) -> dict[str, Splits]:
        targets = {}
        for name, loaders in self.manager.test_loader.items():
            query = _get_dataset(loaders["query"])
            splits = Splits([], from_records(query.data), from_records(_get_dataset(loaders["gallery"]).data))
            if isinstance(query, SplitsDataset):
                splits.published = query.splits.published
                if get_batched_transforms(loaders["gallery"]):  # a custom loader gives only the trial that it holds
                    splits.gallery_trials = list(map(from_records, query.draws))
            else:
                splits.published = type(query).__module__.startswith("torchreid.")
            targets[name] = splits
        return targets

    def validate(self, training_image_hashes: Sequence[int] = ()) -> dict[str, validation.ImageDigest]:
        records = _get_dataset(self.manager.train_loader).data
        image_digests, errors = validation.find_dataset_errors(
            from_records(records), self.get_targets(), training_image_hashes
        )
        named_sources = Splits([record[0].sample for record in records if isinstance(record[0], SamplePath)], [], [])
        for name, loaders in self.manager.test_loader.items():
            dataset = _get_dataset(loaders["query"])
            if isinstance(dataset, SplitsDataset):
                splits = dataset.splits if name in self.manager.sources else replace(dataset.splits, train=[])
                errors[:0] = validation.find_identity_leaks({"train": named_sources}, {name: splits})
        with errors:
            return image_digests

    def build_batches(self, device: torch.device) -> TrainingBatches:
        loader = self.manager.train_loader
        return TrainingBatches(loader, from_records(_get_dataset(loader).data), get_batched_transforms(loader), device)

    def describe(
        self, batches: TrainingBatches, image_digests: Mapping[str, validation.ImageDigest]
    ) -> dict[str, object]:
        dataset = _get_dataset(batches.loader)
        return {
            "sources": list(self.manager.sources),
            "targets": list(self.manager.targets),
            "training pixels": hash_value(
                sorted((image_digests[path].pixel_hash, int(pid)) for path, pid, *_ in dataset.data)
            ),
            "training names": hash_value(sorted((os.path.basename(path), int(pid)) for path, pid, *_ in dataset.data)),
            "clothing labels": None if batches.in_black is None else int(batches.in_black.sum()),
            "transforms": [type(transform).__name__ for transform in getattr(dataset.transform, "transforms", ())],
            "sampler": [type(batches.loader.sampler).__name__, batches.instance_count],
            "batch size": batches.batch_size,
        }

    def build_feature_cache(
        self, extractor: Extractor, forward: Callable[[Tensor], Tensor] | None, *, flip: bool
    ) -> FeatureCache:
        loaders = [loader for pair in self.manager.test_loader.values() for loader in pair.values()]
        if all(_is_equivalent_to_extractor(loader, extractor) for loader in loaders):
            read_batches: Callable[[Sequence[str]], Iterable[Tensor]] = extractor.read
        else:
            read_batches = _build_loader_reader(loaders, extractor.batch_size)

        @torch.no_grad()
        def run_model(batches: Iterable[Tensor]) -> dict[str, Tensor]:
            if forward is None:
                return extractor.run(batches)
            features = [forward(batch.to(extractor.device)).float().cpu() for batch in batches]
            return {"feature": torch.cat(features)}

        return FeatureCache(partial(extract_branch_features, read_batches, run_model, flip=flip), extractor.batch_size)


def _is_equivalent_to_extractor(loader: DataLoader, extractor: Extractor) -> bool:
    transforms = get_batched_transforms(loader)
    if not transforms or not transforms.is_deterministic or transforms.size != extractor.input_size:
        return False
    return (tuple(transforms.mean), tuple(transforms.std)) == extractor.description.normalization


def _build_loader_reader(loaders: Sequence[DataLoader], batch_size: int) -> Callable[[Sequence[str]], Iterator[Tensor]]:
    """Return a function that reads batches of paths through whichever of ``loaders`` holds them."""
    locations = {
        record[0]: (loader, index) for loader in loaders for index, record in enumerate(_get_dataset(loader).data)
    }

    def read_batches(paths: Sequence[str]) -> Iterator[Tensor]:
        for loader, group in groupby((locations[path] for path in paths), key=itemgetter(0)):
            batch_indices = torch.tensor([index for _, index in group]).split(batch_size)
            yield from load_images(loader, [indices.tolist() for indices in batch_indices])

    return read_batches
