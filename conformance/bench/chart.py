"""Draws how many times better than each peer rudapl is, as SVG."""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape
from statistics import median

from bench.comparison import Comparison

WIDTH, LEFT, RIGHT, TOP, STEP = 980, 440, 750, 62, 26
BETTER, WORSE, INK, GRID = "#2b7bba", "#d9822b", "#222", "#ddd"


def _advantages(comparison: Comparison) -> list[float]:
    return [ratio if comparison.higher_is_better else 1 / ratio for ratio in comparison.ratios]


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}" fill="{INK}">{escape(words)}</text>'


def _line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<line x1="{x1:.1f}" y1="{y1}" x2="{x2:.1f}" y2="{y2}" stroke="{colour}"/>'


def draw(comparisons: Sequence[Comparison], caption: str) -> str:
    """One bar for each comparison, on a logarithmic scale, with the range of its pairs."""
    bars = [(each, _advantages(each)) for each in comparisons if each.theirs]
    powers = [math.log2(value) for _, values in bars for value in values]
    low, high = math.floor(min([-1, *powers])), math.ceil(max([1, *powers]))
    bottom = TOP + STEP * len(bars)

    def x(value: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log2(value) - low) / (high - low)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 40}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(10, 22, "rudapl's speed relative to each peer (right of 1× is faster)"),
        _text(RIGHT + 20, TOP - 8, "rudapl / peer"),
        _text(10, bottom + 26, caption),
    ]
    stride = math.ceil((high - low) / 8)
    for power in (power for power in range(low, high + 1) if power % stride == 0):
        parts.append(_line(x(2**power), TOP, x(2**power), bottom, GRID if power else INK))
        label = f"{2**power}×" if power >= 0 else f"1/{2**-power}×"
        parts.append(_text(x(2**power), TOP - 8, label, "middle"))
    for index, (each, values) in enumerate(bars):
        y, middle = TOP + STEP * index + STEP // 2, median(values)
        start, end = sorted([x(1), x(middle)])
        parts += [
            _text(10, y + 4, each.title),
            _text(LEFT - 10, y + 4, each.peer, "end"),
            f'<rect x="{start:.1f}" y="{y - 8}" width="{end - start:.1f}" height="16"'
            f' fill="{BETTER if middle >= 1 else WORSE}"/>',
            _line(x(min(values)), y, x(max(values)), y, INK),
            _text(RIGHT + 20, y + 4, f"{each.figure(each.ours)} / {each.figure(each.theirs)}"),
        ]
    return "\n".join([*parts, "</svg>\n"])
