"""TOML files that people type, checked so that each mistake names its key."""

import re
import tomllib
from collections import Counter
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from isowatch.errors import InputError

MAX_BYTES = 2**22


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        values = {_plain(key): value for key, value in given.items()}
        for key in sorted(values.keys() - cls.model_fields.keys()):
            choices = get_close_matches(key, cls.model_fields, n=1) or cls.model_fields
            raise ValueError(f"there is no key {key!r}; use {', '.join(choices)}")
        for key, value in values.items():
            if isinstance(value, bool) and cls.model_fields[key].annotation is not bool:
                raise ValueError(f"{key} cannot be true or false")
        return values


SectionType = TypeVar("SectionType", bound=Section)


def read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_BYTES >> 20} MiB for a TOML file.")
    try:
        values = tomllib.loads(content := path.read_text("utf-8-sig"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not TOML: {error}.{_how_to_mend(content, error)}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from error
    return dict(_with_plain_keys(values, path))


def _how_to_mend(content: str, error: tomllib.TOMLDecodeError) -> str:
    """It names the key alone, since the value may be a password."""
    number = re.search(r"at line (\d+)", str(error))
    line = content.split("\n")[int(number[1]) - 1 if number else -1]
    key = re.match(r"\s*([\w.-]+)\s*=\s*[^\s=]", line)
    if key is None or "overwrite" in str(error):
        return ""
    return (
        f' Check the value of {key[1]}: text goes in straight "quotes", a Windows path in'
        " 'single' ones, true and false in lower case, and a decimal has a point."
    )


def plain_word(value: object) -> object:
    """`Soft tissue` and `soft-tissue` are both `soft_tissue`."""
    return _plain("_".join(value.split())) if isinstance(value, str) else value


def _plain(key: str) -> str:
    return key.lower().replace("-", "_").strip("_")


def _with_plain_keys(value: Any, path: Path) -> Any:
    if isinstance(value, list):
        return [_with_plain_keys(item, path) for item in value]
    if not isinstance(value, dict):
        return value
    for key, count in Counter(map(_plain, value)).items():
        if count > 1:
            raise InputError(f"{path}: {key!r} is given twice, spelt in two ways.")
    return {_plain(key): _with_plain_keys(item, path) for key, item in value.items()}


def validated(kind: type[SectionType], values: Mapping[str, Any], source: str) -> SectionType:
    """The message repeats no value, since one may be a password."""
    try:
        return kind(**values)
    except ValidationError as error:
        faults = "; ".join(_fault(item["loc"], item["msg"]) for item in error.errors())
        raise InputError(f"{source}: {faults}.") from None
    except ValueError as error:
        raise InputError(f"{source}: {error}.") from error


def _fault(location: tuple[int | str, ...], message: str) -> str:
    key = "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in location)
    message = message.removeprefix("Value error, ")
    for jargon in ("a valid tuple", "a valid frozenset"):
        message = message.replace(jargon, "a list, written [...] or as [[sections]]")
    return f"{key.lstrip('.')}: {message}" if key else message
