"""The listener, and the DICOM peers that the node talks to."""

from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    IPvAnyNetwork,
    model_validator,
)

from isowatch.formats.toml_files import Section
from isowatch.geometry.anatomy import Region
from isowatch_services.core.settings.values import (
    AeTitle,
    Name,
    Port,
    is_loopback,
    lower_case,
)

Sendable = Annotated[
    Literal["sr", "seg", "capture", "image", "scan", "pdf"], BeforeValidator(lower_case)
]


class Caller(Section):
    ae_title: AeTitle
    host: IPvAnyNetwork | None = None  # an address or a network; any where absent


class Listener(Section):
    host: Name = "127.0.0.1"
    port: Port = 11112
    ae_title: AeTitle = "ISOWATCH"
    callers: tuple[Caller, ...] = ()
    max_associations: int = Field(default=32, ge=1)

    @model_validator(mode="after")
    def _closed_to_strangers(self) -> Self:
        if not is_loopback(self.host) and not self.callers:
            raise ValueError(
                f"on {self.host} the listener serves only known callers, and none is listed;"
                " add a [[listener.callers]] with its ae_title and host"
            )
        return self


class Peer(Section):
    name: Name
    host: Name
    port: Port
    ae_title: AeTitle


class Destination(Peer):
    send: frozenset[Sendable] = frozenset({"sr", "seg"})
    regions: frozenset[Annotated[Region, BeforeValidator(lower_case)]] | None = Field(
        default=None, min_length=1
    )


class Source(Peer):
    """Queried by `pull`."""


class Rule(Section):
    """Which analyses run, and where their results go."""
