"""Write a packaged model's calibration, and measure it on camera networks that it was not fitted on.

    python projects/trained_models/calibrate.py haa_small_v2 --networks market1501 prid caviar cuhk03 ward pku

The datasets are read from $HAA_DATA; `calibration_data.py` names their directories.
"""

import argparse
import json
import os
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import calibration_data as data
import calibration_fitting as fitting
import calibration_metrics as metrics
import numpy as np

import haa_plugin
from haa_plugin.io.files import write_bytes
from haa_plugin.verification.calibration import PACKAGED_SUFFIX, WEIGHTS_DIRECTORY, Calibration, LinearModel
from haa_plugin.verification.verifier import Verifier

PROBE_VALIDATION_NETWORKS = ("prid", "caviar")
"""The person probe is not fitted on these, so that they can set its bias."""
SITE_DRAW_COUNT = 3

type Loader = Callable[[str], data.FeatureSet]


def fit_probe(load: Loader, networks: Sequence[str]) -> LinearModel:
    names = [*data.POSITIVE_SETS, "synthetic", *(name for name in networks if name not in PROBE_VALIDATION_NETWORKS)]
    return fitting.fit_person_probe(
        list(map(load, names)), list(map(load, data.NEGATIVE_SETS)), load("corrupted_unseen")
    )


def fit_thresholds(load: Loader, networks: Sequence[str]) -> Calibration:
    return fitting.fit_thresholds({name: load(name) for name in networks}, [load("pa100k"), load("synthetic")])


def print_decisions(load: Loader, calibrations: dict[str, Calibration], trial_count: int) -> None:
    for tracklets in (False, True):
        print(f"\n{'Tracklets' if tracklets else 'Images'}, in percent\n\n{metrics.TABLE_HEADER}")
        for name, calibration in calibrations.items():
            images = fitting.pool_tracklets(load(name)) if tracklets else load(name)
            verifier = Verifier(packaged_calibration=calibration)
            for row in metrics.measure_network(verifier, name, images, tracklets=tracklets, trial_count=trial_count):
                print(row, flush=True)


def print_site_decisions(load: Loader, name: str, identity_count: int, trial_count: int) -> None:
    """Calibrate as a user would on some identities of a network, and measure on its others."""
    images = load(name)
    pids, image_counts = np.unique(images.pids, return_counts=True)
    print(f"\nA calibration on {identity_count} identities, in percent\n\n{metrics.TABLE_HEADER}")
    for seed in range(SITE_DRAW_COUNT):
        selected_pids = np.random.default_rng(seed).permutation(pids[image_counts > 1])[:identity_count]
        is_selected = np.isin(images.pids, selected_pids)
        site = images.select(is_selected)
        verifier = Verifier(haa_plugin.calibrate(site.features, site.pids, site.cameras))
        others = images.select(~is_selected)
        print(*metrics.measure_network(verifier, name, others, tracklets=False, trial_count=trial_count), sep="\n")


def print_rejections(load: Loader, probe: LinearModel, names: Sequence[str]) -> None:
    print("\nRejected by the person probe, in percent")
    for name in names:
        images = load(name)
        is_rejected = probe.predict(images.features) <= 0
        kinds = ", ".join(
            f"{kind} {100 * is_rejected[images.cameras == kind].mean():.1f}" for kind in np.unique(images.cameras)
        )
        print(f"{name}: {100 * is_rejected.mean():.1f} ({kinds})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a version such as haa_small_v2, or its .pth file")
    parser.add_argument(
        "--networks", nargs="+", required=True, choices=data.NETWORKS, help="two or more that it was not trained on"
    )
    parser.add_argument("--cache", type=Path, default=Path("log/calibration"), help="the feature cache's directory")
    parser.add_argument("--stride", type=int, default=1, help="use every N-th of the person probe's 7,500 images")
    parser.add_argument("--cross-validate", action="store_true", help="measure each network with the others' fit")
    parser.add_argument("--test", action="store_true", help="measure on Market-1501's test set and Partial-REID")
    parser.add_argument("--site", type=int, metavar="N", help="measure calibrations on N Market-1501 test identities")
    parser.add_argument("--trials", type=int, default=100, help="random galleries per table cell")
    args = parser.parse_args()
    if len(args.networks) < 2 + args.cross_validate:
        parser.error(f"--networks needs at least {2 + args.cross_validate} names, got {len(args.networks)}")

    extractor = haa_plugin.Extractor(args.model)
    root = Path(os.environ.get("HAA_DATA", "reid-data"))
    load = cache(partial(data.load_features, extractor, root=root, cache_directory=args.cache, stride=args.stride))
    probe = fit_probe(load, args.networks)
    calibration = fit_thresholds(load, args.networks).replace(fingerprint=extractor.fingerprint, person_probe=probe)
    output_path = WEIGHTS_DIRECTORY / f"{Path(args.model).stem}{PACKAGED_SUFFIX}"
    write_bytes(output_path, json.dumps(calibration.model_dump(exclude_defaults=True), separators=(",", ":")).encode())
    print(f"Wrote {output_path}; its threshold at 1 % is {calibration.threshold():.3f}")
    print_rejections(load, probe, [*PROBE_VALIDATION_NETWORKS, "corrupted_unseen", "held_out_scenery"])

    if args.test:
        print_rejections(load, probe, list(data.TEST_NETWORKS))
        print_decisions(load, dict.fromkeys(data.TEST_NETWORKS, calibration), args.trials)
    if args.cross_validate:
        held_out = {name: fit_thresholds(load, sorted(set(args.networks) - {name})) for name in args.networks}
        print_decisions(load, held_out, args.trials)
    if args.site:
        print_site_decisions(load, "market1501_test", args.site, args.trials)


if __name__ == "__main__":
    main()
