"""A signed chart review as PDF/A. Typst shapes each script, and finds a font for each letter."""

import json
from dataclasses import asdict
from functools import cache
from pathlib import Path

import matplotlib
import typst

from isowatch import __version__
from isowatch.course.summary import Signature, Summary
from isowatch.pictures.course import draw_trends, trends_of

_HERE = Path(__file__).parent


def write_review_pdf(course: Summary, signature: Signature, occasion: str) -> bytes:
    trends = trends_of(course.fractions)
    content = {
        "title": signature.title,
        "name": course.patient_name,
        "id": course.patient_id,
        "facts": [("Course", course.course), ("Occasion", occasion), *course.facts],
        "warnings": course.warnings,
        "known": course.known_findings,
        "fractions": [
            {
                "name": line.name,
                "again": course.why_again(line),
                "at": f"{line.at:%Y-%m-%d %H:%M}",
                "machine": line.machine,
                "plan": line.plan_label,
                "mu": line.mu_words,
                "verdict": line.verdict,
                "events": line.events,
                "checks": [asdict(check) for check in line.checks],
            }
            for line in course.gathered
        ],
        "trends": draw_trends(trends, "svg").decode() if trends else None,
        "trend_width": 100 if len(trends) > 1 else 50,
        "trend_words": " ".join(map(str, trends)),
        "reviewer": signature.reviewer,
        "signed": f"{signature.at:%Y-%m-%d %H:%M %Z}",
        "comment": signature.comment,
        "version": __version__,
    }
    # As data, users' text is never read as markup.
    data = json.dumps(_drawable(content))
    return typst.compile(
        _HERE / "review.typ",
        font_paths=_fonts(),
        sys_inputs={"review": data},
        pdf_standards="a-2b",
        timestamp=int(signature.at.timestamp()),
    )


@cache
def _fonts() -> typst.Fonts:
    dejavu = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
    return typst.Fonts(include_embedded_fonts=False, font_paths=[dejavu, _HERE / "fonts"])


def _drawable(content: object) -> object:
    """PDF/A allows no missing glyph, so a letter that the fonts lack stands as its code point."""
    if isinstance(content, str):
        return "".join(c if _has_glyph(c) else f"[U+{ord(c):04X}]" for c in content)
    if isinstance(content, dict):
        return {key: _drawable(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_drawable(value) for value in content]
    return content


def _has_glyph(character: str) -> bool:
    """Unifont has every printable character of the Basic Multilingual Plane."""
    is_joiner = character in "\u200c\u200d"  # Persian and Indic names are spelt with them
    is_space = character in "\n\t\u00a0\u3000"
    return is_joiner or is_space or (character.isprintable() and ord(character) < 0xFFFE)
