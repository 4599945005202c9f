"""Measure a verifier's decisions in simulated searches."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from calibration_data import FeatureSet

from haa_plugin.verification.verifier import COHORT_SIZE, Verifier

CONDITIONS = ("any camera", "one camera", "dark queries", "all dark")
"""The last three have the gallery and the absent queries on one camera. "Dark" is its darkest quarter of torsos."""
GALLERY_SIZES = (1, 10, 30, 100, None)
"""Identities with one entry each. None is half of the identities with all their entries."""
DARK_FRACTION = 0.25
MIN_ABSENT_IDENTITIES = 4
QUERIES_PER_TRIAL = 25

type Decisions = Counter[bool | None]


def sample_trial(
    images: FeatureSet, condition: str, size: int | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Sample the rows of a gallery, of absent queries and of present ones; None if there are too few identities."""
    is_on_camera = images.cameras == rng.choice(images.cameras)
    is_dark = is_on_camera & (images.brightness <= np.quantile(images.brightness[is_on_camera], DARK_FRACTION))
    is_enrollable = is_dark if condition == "all dark" else is_on_camera
    is_query = {"any camera": np.ones_like(is_dark), "one camera": is_on_camera}.get(condition, is_dark)
    rows = rng.permutation(np.flatnonzero(is_enrollable))
    first_rows = rng.permutation(rows[np.unique(images.pids[rows], return_index=True)[1]])
    if len(first_rows) < (size or MIN_ABSENT_IDENTITIES) + MIN_ABSENT_IDENTITIES:
        return None
    gallery = first_rows[: size or len(first_rows) // 2]
    is_present = np.isin(images.pids, images.pids[gallery])
    if size is None:
        gallery = rows[is_present[rows]]
    # A present query comes from another camera, if the network has one.
    is_present_query = is_present & (~is_on_camera if not is_on_camera.all() else True)
    is_present_query[gallery] = False
    absent, present = (rng.permutation(np.flatnonzero(mask)) for mask in (is_query & ~is_present, is_present_query))
    return gallery, absent[:QUERIES_PER_TRIAL], present[: QUERIES_PER_TRIAL if condition == "any camera" else 0]


def count_decisions(
    verifier: Verifier, images: FeatureSet, condition: str, size: int | None, *, tracklets: bool, trial_count: int
) -> tuple[Decisions, Decisions]:
    """Count decisions at 1 %: on absent queries' nearest entry, and on present ones' nearest genuine entry."""
    rng = np.random.default_rng(0)
    counts: tuple[Decisions, Decisions] = Counter(), Counter()
    for _ in range(trial_count):
        if not (trial := sample_trial(images, condition, size, rng)):
            continue
        gallery = images.features[trial[0]]
        options = {"gallery_size": len(gallery), "tracklets": tracklets, "cohort": gallery[:COHORT_SIZE]}
        for counter, rows in zip(counts, trial[1:], strict=True):
            for row, dissimilarities in zip(rows, -images.features[rows] @ gallery.T, strict=True):
                is_genuine = images.pids[trial[0]] == images.pids[row]
                target = (
                    np.where(is_genuine, dissimilarities, np.inf).argmin()
                    if is_genuine.any()
                    else dissimilarities.argmin()
                )
                decisions, _ = verifier.verify_matches(
                    images.features[row], gallery[[target, dissimilarities.argmin()]], **options
                )
                counter[decisions[0]] += 1
    return counts


def format_percentages(decisions: Decisions, *keys: bool | None) -> str:
    if not decisions.total():
        return ""
    return " / ".join(f"{100 * decisions[key] / decisions.total():.1f}" for key in keys)


TABLE_HEADER = (
    "| Network | Gallery | " + " | ".join(f"Absent True, {condition}" for condition in CONDITIONS) + " | "
    "Absent True / False / undecided | Present True / False / undecided |\n" + "|---" * (len(CONDITIONS) + 4) + "|"
)


def measure_network(
    verifier: Verifier, name: str, images: FeatureSet, *, tracklets: bool, trial_count: int
) -> Iterator[str]:
    """Yield one row of percentages under `TABLE_HEADER` for each gallery size."""
    for size in GALLERY_SIZES:
        results = [
            count_decisions(verifier, images, condition, size, tracklets=tracklets, trial_count=trial_count)
            for condition in CONDITIONS
        ]
        if results[0][0]:
            cells = [format_percentages(absent, True) for absent, _ in results]
            cells += [format_percentages(decisions, True, False, None) for decisions in results[0]]
            yield f"| {name} | {size or 'half'} | {' | '.join(cells)} |"
