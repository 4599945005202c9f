"""Search results as a text table, JSON, CSV or an HTML page."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np

from haa_plugin.utils.console import escape_control_characters
from haa_plugin.verification.rule import DECISION_LABELS, NO_RULE
from haa_plugin.visualization import html

if TYPE_CHECKING:
    from haa_plugin.search.entries import EntryInfo
    from haa_plugin.search.matching import Match

type Results = Mapping[str, list[Match]]
type CropReader = Callable[[list[EntryInfo]], list[np.ndarray | None]]

CSV_COLUMNS = (
    "query", "rank", "distance", "decision", "path", "camera", "track", "recording", "time", "frame",
    "x1", "y1", "x2", "y2", "frames", "tags",
)  # fmt: skip


def format_table(results: Results) -> str:
    """Format the matches of each query as a table, with control characters escaped."""
    lines = []
    for query, matches in results.items():
        lines += [query, "  rank  distance  same       image"]
        for rank, match in enumerate(matches, 1):
            metadata = ", ".join(_format_metadata(match))
            label = DECISION_LABELS[match.same]
            lines.append(f"  {rank:4}  {match.distance:8.4f}  {label:9}  {match.path}  {metadata}".rstrip())
        if summary := _summarize_query(matches):
            lines.append(f"  {summary}")
    return "\n".join(map(escape_control_characters, [*lines, _describe_calibration(results)]))


def format_json(results: Results) -> str:
    """Format the matches as a JSON list with one object per query. An undecided match has `"same": null`."""
    rows = [
        {"query": query, "matches": [asdict(match) | {"decision": DECISION_LABELS[match.same]} for match in matches]}
        for query, matches in results.items()
    ]
    return json.dumps(rows, indent=2, default=datetime.isoformat)


def iterate_csv_rows(results: Results) -> Iterator[list[object]]:
    """Yield the values of ``CSV_COLUMNS`` for each match."""
    for query, matches in results.items():
        for rank, match in enumerate(matches, 1):
            result = [query, rank, round(match.distance, 6), DECISION_LABELS[match.same], match.path]
            metadata = [match.camera, match.track, match.recording, match.time and match.time.isoformat(), match.frame]
            yield [*result, *metadata, *(match.box or [None] * 4), match.frames, json.dumps(match.tags)]


def render_search_page(
    results: Results, query_images: "Mapping[str, str | EntryInfo]", read_crops: CropReader, *, rerank: bool
) -> str:
    """Render the matches as a self-contained HTML page.

    Args:
        results: The matches of each query.
        query_images: The image file or the gallery entry to show for each query.
        read_crops: ``Gallery.read_crops``.
        rerank: Whether the distances are re-ranked ones.

    Returns:
        The HTML text.
    """
    sources = [source for query, matches in results.items() for source in (query_images[query], *matches)]
    images = _iterate_images(sources, read_crops)
    queries = [
        {
            "name": os.path.basename(query) if isinstance(query_images[query], str) else query,
            "image": next(images),
            "summary": _summarize_query(matches),
            "matches": [(match, next(images), _format_metadata(match)) for match in matches],
        }
        for query, matches in results.items()
    ]
    return html.render_page("search", queries=queries, rerank=rerank, calibration=_describe_calibration(results))


def _iterate_images(sources: "list[str | EntryInfo]", read_crops: CropReader) -> Iterator[np.ndarray | str]:
    """Yield the crop of each entry that has a box, and otherwise the path. An unavailable crop is an empty path."""
    crops = iter(read_crops([source for source in sources if not isinstance(source, str) and source.box]))
    for source in sources:
        if isinstance(source, str):
            yield source
        elif source.box:
            crop = next(crops)
            yield "" if crop is None else crop
        else:
            yield source.path


def _format_metadata(match: "Match") -> list[str]:
    time = match.time and match.time.isoformat(" ", "seconds")
    fields = [("camera", match.camera), ("track", match.track), ("at", time), *match.tags.items()]
    texts = [f"{name} {value}" for name, value in fields if value is not None]
    return [*texts, f"{match.frames} frames"] if match.frames > 1 else texts


def _summarize_query(matches: "list[Match]") -> str:
    if not matches or not matches[0].rule:
        return ""
    thresholds = matches[0].rule.describe_thresholds()
    return thresholds if any(match.same for match in matches) else f"Nobody is within the threshold. {thresholds}"


def _describe_calibration(results: Results) -> str:
    for matches in results.values():
        if matches:
            return matches[0].rule.describe_calibration() if matches[0].rule else NO_RULE
    return "No entry matches the filter."
