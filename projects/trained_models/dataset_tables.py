"""Write the CSV files that the multi-source recipe reads: ``python projects/trained_models/dataset_tables.py``.

``six_sources.csv`` has the training identities of six datasets under ``$HAA_DATA``. The validation sets are
``market1501_validation.csv``, ``prid_validation.csv`` and ``caviar_validation.csv``. All are written to ``log/tables``.
"""

import csv
from collections.abc import Iterator
from pathlib import Path

from calibration_data import MARKET_HOLDOUT_COUNT, list_images

from haa_plugin.config.resolver import get_default_root
from haa_plugin.datasets.benchmarks import read_market1501
from haa_plugin.datasets.samples import Splits
from haa_plugin.datasets.splitting import split_validation_identities
from haa_plugin.io.csv import write_table

OUTPUT_DIRECTORY = Path("log/tables")
PRID_PAIRED_COUNT = 200
CAVIAR_FIRST_CAMERA_IMAGE_COUNT = 10
WARD_FRAME_STRIDE = 3

Row = tuple[object, object, object, str]
"""Path, pid, camera and split."""


def iterate_training_images(root: Path, market: Splits) -> Iterator[tuple[str | Path, str]]:
    """Yield each training image with a pid that is unique across the datasets."""
    yield from ((sample.path, f"m{sample.pid}") for sample in market.train)
    with (root / "cuhk03_np_split/split.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "train"]
    yield from ((root / "cuhk03_full" / row["file"], f"c{row['person']}") for row in rows)
    yield from ((path, f"d{path.name.split('_')[0]}") for path in list_images(root / "peta/3DPeS"))
    yield from ((path, f"s{path.name[:3]}") for path in list_images(root / "peta/SARC3D"))
    yield from ((path, f"p{path.parent.name}") for path in list_images(root / "pku_reid"))
    yield from ((path, f"w{path.name[:4]}") for path in list_images(root / "ward")[::WARD_FRAME_STRIDE])


def iterate_market_rows(market: Splits) -> Iterator[Row]:
    for split, samples in (("query", market.query), ("gallery", market.gallery)):
        yield from ((sample.path, sample.pid, sample.camera, split) for sample in samples)


def iterate_prid_rows(root: Path) -> Iterator[Row]:
    for path in list_images(root / "peta/PRID"):
        pid = path.name[:4]
        if path.stem.endswith("b"):
            yield path, pid, "b", "gallery"
        elif int(pid) <= PRID_PAIRED_COUNT:
            yield path, pid, "a", "query"


def iterate_caviar_rows(root: Path) -> Iterator[Row]:
    for path in list_images(root / "peta/CAVIAR4REID"):
        if int(path.stem[5:]) <= CAVIAR_FIRST_CAMERA_IMAGE_COUNT:
            yield path, path.name[:4], 1, "gallery"
        else:
            yield path, path.name[:4], 2, "query"


def main() -> None:
    root = Path(get_default_root()).absolute()
    market = split_validation_identities(read_market1501(root), MARKET_HOLDOUT_COUNT)
    tables: dict[str, Iterator[Row]] = {
        "six_sources": ((path, pid, 1, "train") for path, pid in iterate_training_images(root, market)),
        "market1501_validation": iterate_market_rows(market),
        "prid_validation": iterate_prid_rows(root),
        "caviar_validation": iterate_caviar_rows(root),
    }
    for name, rows in tables.items():
        write_table(OUTPUT_DIRECTORY / f"{name}.csv", ["path", "person", "camera", "split"], rows)


if __name__ == "__main__":
    main()
