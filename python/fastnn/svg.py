"""Just enough SVG for pictures of networks. All text is escaped here."""

from __future__ import annotations

import html
import re

FONT_SIZE = 13
INK = "#1f2933"
_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


class Svg(str):
    """The source of an SVG picture. Notebooks show the picture."""

    def _repr_svg_(self) -> str:
        return str(self)


def text_width(content: str) -> float:
    """A generous estimate, since the viewer chooses the font."""
    return FONT_SIZE * sum(1 if ord(letter) > 0x2E7F else 0.62 for letter in content)


class Canvas:
    def __init__(self) -> None:
        self._elements: list[str] = []

    def add(self, tag: str, content: str = "", **attributes: float | str) -> None:
        pairs = " ".join(
            f'{name.replace("_", "-")}="{value if isinstance(value, str) else round(value, 2)}"'
            for name, value in attributes.items()
        )
        text = html.escape(_NOT_XML.sub("\ufffd", content))
        self._elements.append(f"<{tag} {pairs}>{text}</{tag}>" if text else f"<{tag} {pairs}/>")

    def text(
        self, x: float, y: float, content: str, anchor: str = "middle", fill: str = INK
    ) -> None:
        """One line, with its middle at height `y`."""
        self.add("text", content, x=x, y=y + 0.35 * FONT_SIZE, text_anchor=anchor, fill=fill)

    def finish(self, width: float, height: float) -> Svg:
        width, height = round(width), round(height)
        return Svg(
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="{FONT_SIZE}">\n'
            f'<rect width="{width}" height="{height}" fill="white"/>\n'
            + "\n".join(self._elements)
            + "\n</svg>\n"
        )
