"""Text that a user types and that has to fit a DICOM attribute."""

from typing import Annotated

from pydantic import StringConstraints

_TEXT = r"^[^\\\x00-\x1f]*$"
LongString = Annotated[str, StringConstraints(strip_whitespace=True, max_length=64, pattern=_TEXT)]
ShortString = Annotated[str, StringConstraints(strip_whitespace=True, max_length=16, pattern=_TEXT)]
