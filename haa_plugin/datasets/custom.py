"""Reading of a user's dataset from a directory tree or a CSV file."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from haa_plugin.datasets.box_cache import crop_person_boxes
from haa_plugin.datasets.clothing import parse_clothing
from haa_plugin.datasets.samples import JUNK_PID, Splits, group_by_identity
from haa_plugin.datasets.splitting import assign_pseudo_cameras, split_by_identity, split_query_and_gallery
from haa_plugin.errors import ErrorCollector, HAAError
from haa_plugin.io import layouts
from haa_plugin.io.box_columns import CROP_COLUMNS, BoxColumns
from haa_plugin.io.csv import CsvRow, read_table
from haa_plugin.io.discovery import list_images
from haa_plugin.io.metadata import ImageRecord, get_id_key
from haa_plugin.io.records import parse_fields, parse_rows
from haa_plugin.utils.ids import canonicalize_id, is_placeholder_id, normalize_id

SamplesBySplit = dict[str, list[ImageRecord]]
NO_SPLIT = ""
"""The key of the samples that have no split."""


def read_custom_dataset(
    source: Path, *, layout: str = "", test_share: float = 0.3, seed: int = 0, tested: bool = True
) -> Splits:
    """Read a dataset, and split it if it has no test split.

    Args:
        source: A directory or a CSV file.
        layout: A pattern for the paths below a directory.
        test_share: The fraction of identities to hold out if there is no test split.
        seed: Selects those identities.
        tested: Whether the dataset is a target. If not, one that is entirely marked ``train`` is not split.

    Returns:
        The splits. Unreadable rows and paths are omitted, and listed in ``problems``.

    Raises:
        HAAError: If ``source`` is missing, has no images, or its layout or header is ambiguous.
    """
    if not source.exists():
        raise HAAError(f"{source}: no such directory or CSV file")
    if layout and not source.is_dir():
        raise HAAError(f"{source}: layout applies to a directory, not to a CSV file")
    errors = ErrorCollector()
    notes: list[str] = []
    parts = _read_directory(source, layout, errors, notes) if source.is_dir() else _read_csv(source, errors, notes)
    samples = [sample for part in parts.values() for sample in part]
    if not samples:
        raise HAAError("\n".join(errors) or f"{source}: contains no images")
    notes[0] = f"read {notes[0]}: {_summarize_counts(samples)}"
    errors += [f"{source}: {error}" for error in _find_ambiguous_ids(parts)]
    if uses_tracks := _can_use_tracks_as_cameras(samples):
        notes.append("no cameras were given, so a match must come from another track")
        for split, part in parts.items():
            parts[split] = [sample._replace(camera=sample.track) for sample in part]
    splits = _build_splits(parts, test_share if tested or parts[NO_SPLIT] else 0, seed, notes)
    if not uses_tracks and all(sample.camera is None for sample in samples):
        notes.append(
            "no cameras were given, so every other image of an identity counts as a match; expect optimistic scores"
        )
        splits = assign_pseudo_cameras(splits)
    is_test_only = not (parts["train"] or parts[NO_SPLIT])
    is_partial = any(sample.crop for sample in samples)
    return replace(splits, notes=notes, errors=errors, test_only=is_test_only, partial=is_partial)


def _build_splits(parts: SamplesBySplit, test_fraction: float, seed: int, notes: list[str]) -> Splits:
    train = parts["train"] + parts[NO_SPLIT]
    test = parts["test"]
    if parts["val"] and (test or parts["query"] or parts["gallery"]):
        notes.append(f"the {len(parts['val'])} validation images are not used")
    else:
        test = test + parts["val"]
    if parts["query"] or parts["gallery"]:
        return Splits(train, parts["query"], parts["gallery"] + test)
    if test:
        return Splits(train, *split_query_and_gallery(test))
    if not test_fraction:
        return Splits(train, [], [])
    identity_count = len(group_by_identity(train))
    splits = split_by_identity(train, min(identity_count - 1, max(2, round(test_fraction * identity_count))), seed)
    test_count = len(group_by_identity(splits.gallery))
    notes.append(f"no test split was given, so {test_count} of {identity_count} identities are held out (seed {seed})")
    return splits


def _can_use_tracks_as_cameras(samples: list[ImageRecord]) -> bool:
    """The frames of one track are near duplicates, so a match within a track is no test."""
    if any(sample.camera is not None or sample.track is None for sample in samples):
        return False
    return sum(len({sample.track for sample in group}) > 1 for group in group_by_identity(samples).values()) > 1


def _summarize_counts(samples: list[ImageRecord]) -> str:
    counts = [f"{len(samples)} images"]
    for field, plural in (("pid", "identities"), ("camera", "cameras"), ("track", "tracks")):
        if ids := sorted({getattr(sample, field) for sample in samples} - {None}):
            counts.append(f"{len(ids)} {plural} ({', '.join(ids[:3])}{'...' if ids[3:] else ''})")
    return ", ".join(counts)


def _find_ambiguous_ids(parts: SamplesBySplit) -> list[str]:
    splits_by_pid: dict[str, set[str]] = defaultdict(set)
    for split, samples in parts.items():
        for pid in group_by_identity(samples):
            splits_by_pid[pid].add(split)
    if not splits_by_pid:
        return ["there are no identity labels, and a track is not an identity; add {person} to the layout"]
    errors = []
    spellings = defaultdict(list)
    for pid in splits_by_pid:
        spellings[canonicalize_id(pid)].append(pid)
    for first, *others in spellings.values():
        for other in others:  # 007 and 7 in one split are two identities, but in different splits probably one
            if first.casefold() == other.casefold() or not splits_by_pid[first] & splits_by_pid[other]:
                errors.append(f"{first!r} and {other!r} may be one identity or two; make them equal or distinct")
    if len(splits_by_pid) == sum(map(len, parts.values())) > 1:
        errors.append(
            f"every image has a unique person, so ids such as {next(iter(splits_by_pid))!r} are not identities"
        )
    return errors


def _normalize_sample(record: ImageRecord) -> ImageRecord:
    """Replace the camera and track ids with their comparison keys, and reject placeholders."""
    if record.pid and is_placeholder_id(record.pid):
        raise HAAError(f"person must be an id, got the placeholder {record.pid!r}; write {JUNK_PID} to skip an image")
    camera = record.camera and normalize_id(record.camera)
    if camera and (is_placeholder_id(camera) or camera == JUNK_PID):
        raise HAAError(f"camera must be an id, got the placeholder {camera!r}; give every camera, or none")
    track = record.track and get_id_key(record.track)
    return ImageRecord(record.path, record.pid, camera and canonicalize_id(camera), track, box=record.box)


def _parse_split_name(text: str) -> str:
    if not text:
        return NO_SPLIT
    if (split := layouts.SPLITS.get(normalize_id(text).lower())) is None:
        raise HAAError(f"split must be train, test, query or gallery, got {text!r}")
    return split


def _report_junk(count: int, notes: list[str]) -> None:
    if count:
        notes.append(f"{count} images of person {JUNK_PID} are junk, and are skipped")


def _read_directory(directory: Path, layout: str, errors: ErrorCollector, notes: list[str]) -> SamplesBySplit:
    skipped_names: list[str] = []
    if not (paths := list_images(directory, errors, skipped_names)):
        return {}
    if layout:
        parsed = layouts.parse_paths(directory, paths, layouts.Layout(layout))
    else:
        parsed = layouts.detect_layout(directory, paths)
    notes.append(parsed.description)
    if parsed.ignored_directories:
        notes.append(f"ignored, because they are not split names: {', '.join(parsed.ignored_directories[:5])}")
    if skipped_names:
        notes.append(f"{len(skipped_names)} files are not images, such as {skipped_names[0]}")
    has_cameras = all("camera" in fields for fields in parsed.fields.values())
    has_black_reid_names = any(re.fullmatch(r"b_\d+", fields.get("person", "")) for fields in parsed.fields.values())
    parts: SamplesBySplit = defaultdict(list)
    junk_count = 0
    for path, fields in parsed.fields.items():
        try:
            sample = _normalize_sample(parse_fields(str(path), fields))
            split = _parse_split_name(fields.get("split", ""))
        except HAAError as error:
            errors.append(f"{path}: {error}")
            continue
        if sample.pid == JUNK_PID:
            junk_count += 1
            continue
        if has_black_reid_names:
            sample = sample._replace(clothing="black" if fields["person"].startswith("b_") else "other")
        parts[split].append(sample if has_cameras else sample._replace(camera=None))
    _report_junk(junk_count, notes)
    return parts


def _read_csv(file: Path, errors: ErrorCollector, notes: list[str]) -> SamplesBySplit:
    rows = read_table(file, ("path", "person"))
    columns = [column for column in layouts.FIELDS if column == "person" or any(row[column] for row in rows)]
    notes.append(f"from the columns {', '.join(rows[0].headers[column] for column in ('path', *columns))}")
    labeled_rows = [row for row in rows if row.get_id("person") != JUNK_PID]
    _report_junk(len(rows) - len(labeled_rows), notes)
    samples: dict[tuple[str, str, object], ImageRecord] = {}
    for row, record in parse_rows(labeled_rows, columns, errors) if labeled_rows else []:
        with errors.collect():
            split, sample = _parse_sample(row, record, columns)
            if samples.setdefault((split, sample.path, sample.box), sample) != sample:
                raise row.create_error(f"{row['path']!r} was listed earlier with other labels")
    if box_count := sum(sample.box is not None for sample in samples.values()):
        notes.append(f"{box_count} person boxes are cropped from their images")
    parts: SamplesBySplit = defaultdict(list)
    for (split, _, _), cropped in zip(samples, crop_person_boxes(list(samples.values()), errors), strict=True):
        if cropped is not None:
            parts[split].append(cropped)
    return parts


def _parse_sample(row: CsvRow, record: ImageRecord, columns: list[str]) -> tuple[str, ImageRecord]:
    """Return the split of a row, and its record with the labels that only datasets have."""
    if empty_columns := [column for column in columns if not row[column] and column != "track"]:
        raise row.create_error(f"{empty_columns[0]} is empty")
    try:
        sample = _normalize_sample(record)
        split = _parse_split_name(row["split"])
    except HAAError as error:
        raise row.create_error(error) from error
    crop = tuple(BoxColumns(CROP_COLUMNS).parse_normalized(row)) if row[CROP_COLUMNS[0]] else None
    return split, sample._replace(clothing=parse_clothing(row), crop=crop)
