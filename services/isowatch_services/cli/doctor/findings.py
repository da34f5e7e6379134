"""One line of the doctor's report."""

from dataclasses import dataclass
from functools import partial
from typing import Literal


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "warning", "failed"]
    subject: str
    detail: str


ok, warning, failed = (
    partial(Finding, "ok"),
    partial(Finding, "warning"),
    partial(Finding, "failed"),
)
