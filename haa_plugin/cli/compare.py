"""Compare two images or two tracklets: the same person, another person, or undecided."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from haa_plugin.cli import common
from haa_plugin.inference.extractor import Extractor
from haa_plugin.inference.pooling import pool_features
from haa_plugin.io.discovery import find_images
from haa_plugin.io.image import read_image
from haa_plugin.utils.console import print_message
from haa_plugin.utils.threads import map_in_threads
from haa_plugin.verification.calibration import Calibration, find_packaged_calibration
from haa_plugin.verification.person_check import is_plausible_crop
from haa_plugin.verification.rule import DECISION_LABELS, NO_RULE
from haa_plugin.verification.verifier import Verifier, bind_calibration

DECISION_PHRASES = {True: "the same person", False: "another person", None: "undecided"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `haa compare` to `parser`."""
    parser.add_argument("images", nargs=2, type=Path, metavar="IMAGE", help="a file, or a directory of one tracklet")
    parser.add_argument("--calibration", type=Path, metavar="FILE", help="from `haa calibrate` (default: the model's)")
    common.add_false_match_rate(parser)
    parser.add_argument("--format", choices=("text", "json"), default="text")
    common.add_model(parser)
    common.add_backend(parser)


def run_command(args: argparse.Namespace) -> None:
    """Print the distance, the decision and its rule."""
    first_paths, second_paths = (find_images([source]) for source in args.images)
    site_calibration = args.calibration and Calibration.load(args.calibration)
    extractor = common.create_extractor(args)
    if site_calibration:
        site_calibration = bind_calibration(site_calibration, [extractor.fingerprint], has_model=True)
    verifier = Verifier(site_calibration, find_packaged_calibration([extractor.fingerprint]))

    first_feature, is_first_plausible = _extract_tracklet(extractor, first_paths)
    second_feature, is_second_plausible = _extract_tracklet(extractor, second_paths)
    (decision,), rule = verifier.verify_matches(
        first_feature,
        second_feature[None],
        false_match_rate=args.false_match_rate,
        tracklets=len(first_paths) + len(second_paths) > 2,
        is_query_plausible=is_first_plausible,
        are_candidates_plausible=[is_second_plausible],
    )
    distance = float(np.linalg.norm(first_feature - second_feature))
    if args.format == "json":
        result = {"distance": distance, "same": decision, "decision": DECISION_LABELS[decision]}
        print_message(json.dumps(result | {"rule": rule and asdict(rule)}, indent=2))
        return
    print_message(f"Distance {distance:.3f}: {DECISION_PHRASES[decision]}\n{rule or NO_RULE}")
    if rule and rule.is_query_person and decision is None and distance < rule.threshold:
        print_message(f"{args.images[1]} is no person crop.")


def _extract_tracklet(extractor: Extractor, paths: list[Path]) -> tuple[np.ndarray, bool]:
    """Return the pooled (D,) feature, and whether most frames are plausible person crops."""

    def read_frame(path: Path) -> tuple[np.ndarray, bool]:
        image = read_image(path)
        return extractor.read.resize_image(image), is_plausible_crop(image)

    frames, are_plausible = zip(*map_in_threads(read_frame, paths), strict=True)
    return pool_features(extractor.compute_features(frames))[0], 2 * sum(are_plausible) > len(paths)
