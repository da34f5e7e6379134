"""DICOM person names, for people to read and to search."""

import unicodedata


def person(dicom_name: str) -> str:
    """`Family^Given` as `Family, Given`, in each script that the name has."""
    scripts = []
    for group in filter(None, dicom_name.split("=")):
        family, _, others = group.partition("^")
        scripts.append(", ".join(filter(None, [family, others.replace("^", " ").strip()])))
    return " / ".join(scripts) or "No name"


def folded(text: str) -> str:
    """Without case and accents, so that `muller` finds `MÜLLER`."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text)
        text = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return text.casefold()
