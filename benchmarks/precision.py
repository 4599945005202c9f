"""The accuracy of each precision against float32: ``python benchmarks/precision.py WEIGHTS DATASET...``.

It scores 150 test identities. The gallery features always come from torch in float32, as in a gallery built elsewhere.
"""

import sys

import torch

import haa_plugin
from haa_plugin.config.resolver import get_default_root
from haa_plugin.datasets.registry import read_splits
from haa_plugin.datasets.samples import get_paths, group_by_identity

IDENTITY_COUNT = 150
EXTRACTOR_OPTIONS = ({"backend": "torch", "precision": "fp32"}, {}, {"backend": "onnxruntime", "precision": "int8"})
"""The reference, the default, and int8."""


def main(weights: str, *dataset_names: str) -> None:
    """Print a Markdown table with one row per dataset and one column per entry of ``EXTRACTOR_OPTIONS``."""
    extractors = [haa_plugin.Extractor(weights, "cpu", **options) for options in EXTRACTOR_OPTIONS]
    headers = [f"{extractor.backend.name}, {extractor.backend.precision} |" for extractor in extractors]
    print("| mAP (minimum cosine) |", *headers)
    for name in dataset_names:
        splits = read_splits(name, get_default_root())
        pids = set(sorted(group_by_identity(splits.query))[:IDENTITY_COUNT])
        queries = [sample for sample in splits.query if sample.pid in pids]
        gallery = [sample for sample in splits.gallery if sample.pid in pids]
        labels = [[sample.pid for sample in split] for split in (queries, gallery)]
        labels += [[sample.camera for sample in split] for split in (queries, gallery)]
        gallery_features = extractors[0](get_paths(gallery))
        query_features = [extractor(get_paths(queries)) for extractor in extractors]
        cells = []
        for features in query_features:
            mean_average_precision = 100 * haa_plugin.evaluate(features, gallery_features, *labels).mAP
            min_cosine = torch.cosine_similarity(features, query_features[0]).min()
            cells.append(f"{mean_average_precision:.2f} ({min_cosine:.4f}) |")
        print(f"| `{name}` |", *cells, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
