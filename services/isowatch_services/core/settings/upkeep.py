"""How work is run, and how long data is kept."""

from pydantic import Field

from isowatch.formats.toml_files import Section


class Work(Section):
    quiet_s: float = Field(default=3.0, ge=0, le=3600)
    lease_s: float = Field(default=15.0, ge=1, le=3600)
    time_limit_s: float = Field(default=600.0, gt=0, le=86400)
    attempts: int = Field(default=3, ge=1)


class Retention(Section):
    # Left out, nothing is ever removed. The floor keeps years, typed as days, from doing harm.
    pixel_days: int | None = Field(default=None, ge=30, le=36500)
