import unicodedata
from datetime import UTC, datetime
from io import BytesIO

import pytest
from pypdf import PdfReader

from isowatch.course.review_pdf import write_review_pdf
from isowatch.course.summary import CheckLine, FractionLine, Signature, Summary

AT = datetime(2025, 3, 3, 9, tzinfo=UTC)


def pages(name="Test", comment="", fractions=1):
    checks = (CheckLine("alignment", "flag", "The match is 12 mm off.", "open"),)
    lines = [FractionLine(str(n), AT, n + 1, checks=checks) for n in range(fractions)]
    summary = Summary(name, "ID-7", "Larynx", 40, lines, AT.date())
    pdf = write_review_pdf(summary, Signature("physicist", AT, comment), "Due.")
    return [page.extract_text() for page in PdfReader(BytesIO(pdf)).pages]


@pytest.mark.parametrize(
    "name",
    [
        "Łukasiewicz Nguyễn",
        "Παπαδόπουλος Иванов",
        "山田 やまだ 홍길동 王小东",
        "כהן",
        "محمد",
        "สมชาย",
    ],
)
def test_any_script_is_drawn(name):
    # PDF/A refuses a missing glyph, so a letter that is there was drawn.
    text = unicodedata.normalize("NFKC", pages(name)[0])

    assert set(name) <= set(text)


def test_a_letter_that_no_font_has_is_named():
    assert "[U+20BB7]田[U+001B]" in pages("𠮷田\x1b")[0].replace(" ", "")


def test_users_text_is_not_markup():
    comment = '#read("review.typ") *bold* $x$ <b> ] //'

    assert comment in pages(comment=comment)[0]


def test_a_long_review_names_its_patient_on_each_page():
    long = pages(fractions=40)

    assert len(long) > 2
    assert all("ID-7" in page for page in long)
    assert "".join(long).count("The match is 12 mm off.") == 2 * 40  # as unsettled, and in its row
