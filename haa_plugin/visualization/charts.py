"""The geometry of line charts and histograms, which the templates draw as SVG."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

BIN_COUNT = 48


class Chart(NamedTuple):
    """Polylines, labeled ticks and labeled vertical marks, with coordinates in fractions of the plot area."""

    title: str
    x_label: str
    lines: dict[str, list[tuple[float, float]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    marks: Sequence[tuple[float, str]] = ()


def _compute_ticks(values: np.ndarray) -> np.ndarray:
    """Return evenly spaced round numbers that span ``values``."""
    span = max(np.ptp(values), 1e-3)
    unit = 10 ** np.floor(np.log10(span / 4))
    step = unit * next(factor for factor in (1, 2, 5, 10) if span / (factor * unit) <= 5)
    low = np.floor(values.min() / step) * step
    high = max(np.ceil(values.max() / step - 1e-9) * step, low + step)
    return np.arange(low, high + step / 2, step)


def _label_ticks(ticks: np.ndarray) -> list[tuple[float, str]]:
    return [(index / (len(ticks) - 1), f"{round(tick, 6):g}") for index, tick in enumerate(ticks)]


def _scale_value(value: float, ticks: np.ndarray) -> float:
    return (value - ticks[0]) / (ticks[-1] - ticks[0])


def build_histogram_chart(
    title: str, x_label: str, samples: Mapping[str, np.ndarray], marks: Mapping[str, float]
) -> Chart:
    """Build one histogram per sample, in percent of that sample.

    Args:
        title: The chart's title.
        x_label: The label of the horizontal axis.
        samples: (N,) values by legend name.
        marks: The positions of vertical lines by label.

    Returns:
        A chart whose lines are the outlines of the histograms.
    """
    extremes = [extreme for values in samples.values() for extreme in (values.min(), values.max())]
    x_ticks = _compute_ticks(np.array([*marks.values(), *extremes]))
    percentages = {
        name: 100 * np.histogram(values, BIN_COUNT, (x_ticks[0], x_ticks[-1]))[0] / len(values)
        for name, values in samples.items()
    }
    y_ticks = _compute_ticks(np.concatenate([[0], *percentages.values()]))
    lines = {
        name: [
            ((index + edge) / BIN_COUNT, _scale_value(percentage, y_ticks))
            for index, percentage in enumerate(bins)
            for edge in (0, 1)
        ]
        for name, bins in percentages.items()
    }
    scaled_marks = [(_scale_value(position, x_ticks), label) for label, position in marks.items()]
    return Chart(title, x_label, lines, _label_ticks(x_ticks), _label_ticks(y_ticks), scaled_marks)


def build_line_chart(title: str, x_label: str, series: Mapping[str, Sequence[float]]) -> Chart:
    """Build one line per series, over x = 1, 2, 3...

    Args:
        title: The chart's title.
        x_label: The label of the horizontal axis.
        series: The y values by legend name.

    Returns:
        A chart with about ten ticks on the horizontal axis at most.
    """
    length = max(map(len, series.values()))
    x_span = max(length - 1, 1)
    y_ticks = _compute_ticks(np.concatenate(list(series.values())))
    lines = {
        name: [(index / x_span, _scale_value(value, y_ticks)) for index, value in enumerate(values)]
        for name, values in series.items()
    }
    tick_step = next(step for step in (1, 2, 5, 10, 20, 50, 100, length) if length / step <= 10)
    x_ticks = [((x - 1) / x_span, str(x)) for x in range(1, length + 1) if x == 1 or x % tick_step == 0]
    return Chart(title, x_label, lines, x_ticks, _label_ticks(y_ticks))
