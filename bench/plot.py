"""A line chart as SVG."""

from collections.abc import Mapping, Sequence
from xml.sax.saxutils import escape

Point = tuple[float, float]

_WIDTH, _HEIGHT = 720, 380
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 560, 40, 330
_LOWEST, _HIGHEST = 70, 90  # Per cent.
_COLOURS = ("#000000", "#0072b2", "#56b4e9", "#d55e00", "#009e73")


def _text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(words)}</text>'


def _line(points: Sequence[Point], colour: str, style: str = "") -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" {style}/>'


def accuracy_against_time(
    title: str, curves: Mapping[str, Sequence[Point]], seconds: float, goal: float
) -> str:
    def x(moment: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * moment / seconds

    def y(accuracy: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (100 * accuracy - _LOWEST) / (_HIGHEST - _LOWEST)

    def level(accuracy: float) -> list[Point]:
        return [(_LEFT, y(accuracy)), (_RIGHT, y(accuracy))]

    area = f'x="{_LEFT}" y="{_TOP}" width="{_RIGHT - _LEFT}" height="{_BOTTOM - _TOP}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        f'width="{_WIDTH}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<clipPath id="area"><rect {area}/></clipPath>',
        _text((_LEFT + _RIGHT) / 2, _TOP - 16, f"Test accuracy: {title}"),
        _text((_LEFT + _RIGHT) / 2, _BOTTOM + 40, "Seconds of training"),
    ]
    for percent in range(_LOWEST, _HIGHEST + 1, 5):
        parts.append(_line(level(percent / 100), "#dddddd"))
        parts.append(_text(_LEFT - 8, y(percent / 100) + 4, f"{percent}%", "end"))
    parts += [_text(x(tick), _BOTTOM + 18, str(tick)) for tick in range(0, int(seconds) + 1, 5)]
    parts.append(_line(level(goal), "#777777", 'stroke-dasharray="4"'))
    for i, (name, curve) in enumerate(curves.items()):
        colour, row = _COLOURS[i % len(_COLOURS)], _TOP + 10 + 22 * i
        points = [(x(moment), y(accuracy)) for moment, accuracy in curve]
        parts.append(_line(points, colour, 'stroke-width="2" clip-path="url(#area)"'))
        parts.append(_line([(_RIGHT + 15, row), (_RIGHT + 35, row)], colour, 'stroke-width="2"'))
        parts.append(_text(_RIGHT + 42, row + 4, name, "start"))
    return "\n".join([*parts, "</svg>\n"])
