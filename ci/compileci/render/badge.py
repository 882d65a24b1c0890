"""Draw a badge as an SVG file that refers to nothing outside itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal
from xml.etree import ElementTree

from compileci.common.console import printable

Colour = Literal["green", "blue", "orange", "red", "grey"]

#: Each is dark enough for white text.
_FILLS = {
    "green": "#2e7d32",
    "blue": "#1565c0",
    "orange": "#b45309",
    "red": "#c62828",
    "grey": "#757575",
}
_LABEL_FILL = "#444"
#: In pixels. `textLength` fits the text to that width, in whatever font the reader has.
_HEIGHT, _CHARACTER, _PADDING = 20, 6.5, 6


def draw(parts: Sequence[tuple[str, str, Colour]]) -> str:
    """Return a badge with a label, a value and the value's colour for each part."""
    title = printable(", ".join(f"{label}: {value}" for label, value, _ in parts))
    svg = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
    ElementTree.SubElement(svg, "title").text = title
    left = 0
    for label, value, colour in parts:
        for text, fill in ((printable(label), _LABEL_FILL), (value, _FILLS[colour])):
            length = round(len(text) * _CHARACTER)
            box = {"x": left, "width": length + 2 * _PADDING, "height": _HEIGHT, "fill": fill}
            line = {"x": left + _PADDING, "y": 14, "textLength": length, "fill": "#fff"}
            _add(svg, "rect", box)
            _add(svg, "text", line).text = text
            left += length + 2 * _PADDING
    font = {"font-family": "Verdana,DejaVu Sans,sans-serif", "font-size": "11"}
    svg.attrib |= {"width": str(left), "height": str(_HEIGHT), **font}
    ElementTree.indent(svg)
    return ElementTree.tostring(svg, encoding="unicode") + "\n"


def _add(svg: ElementTree.Element, tag: str, attributes: dict[str, object]) -> ElementTree.Element:
    return ElementTree.SubElement(svg, tag, {key: str(each) for key, each in attributes.items()})
