"""Logs that hold no patient's name, ID or UID."""

import logging
import traceback
import warnings
from typing import Any

import pydicom


class _WithoutExceptionText(logging.Formatter):
    def formatException(self, ei: Any) -> str:
        """An exception's text can quote the data; its place and type cannot."""
        return "".join([*traceback.format_tb(ei[2]), ei[0].__name__])


def quieten_pydicom() -> None:
    """Machines write slightly invalid values every day, and pydicom's warnings quote them."""
    pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE
    pydicom.config.settings.writing_validation_mode = pydicom.config.IGNORE
    warnings.filterwarnings("ignore", module="pydicom|highdicom")
    for library in ("pydicom", "highdicom", "pynetdicom"):
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)


def set_up_logging(service: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_WithoutExceptionText(f"%(asctime)s {service} %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("isowatch_services").setLevel(logging.INFO)
    quieten_pydicom()
