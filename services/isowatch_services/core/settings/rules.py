"""Routing rules, and the checks that span several of the network's sections."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from isowatch.checks.verdict import Check
from isowatch.formats.toml_files import Section
from isowatch_services.core.settings.peers import Destination, Listener, Tls
from isowatch_services.core.settings.values import AeTitle, Name

ANALYSES = ("region", "projection", "diaphragm", "compton", "pgt")
CHECKS = (*map(str, Check), "range")
DOCUMENTS = ("fraction", "chart_review")  # made of checks; they can only be routed
_KINDS = (*ANALYSES, *CHECKS, "check", *DOCUMENTS)
_ANY_CASE = AfterValidator(str.casefold)


def _known_kind(kind: str) -> str:
    if kind not in _KINDS:
        raise ValueError(f"there is no kind {kind!r}; use {', '.join(_KINDS)}")
    return kind


Kind = Annotated[Name, _ANY_CASE, AfterValidator(_known_kind)]


class Rule(Section):
    """It applies where each list that it has holds a match."""

    callers: frozenset[Annotated[AeTitle, _ANY_CASE]] | None = Field(default=None, min_length=1)
    machines: frozenset[Annotated[Name, _ANY_CASE]] | None = Field(default=None, min_length=1)
    kinds: frozenset[Kind] | None = Field(default=None, min_length=1)
    run: bool = True
    send_to: frozenset[Annotated[Name, _ANY_CASE]] | None = None

    @property
    def decides_running(self) -> bool:
        return "run" in self.model_fields_set

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if not self.decides_running and self.send_to is None:
            raise ValueError("a rule needs run = false, run = true or send_to = [names]")
        if not self.run and not (self.callers or self.machines or self.kinds):
            raise ValueError("this would switch off everything; give callers, machines or kinds")
        return self


def check_network(
    listener: Listener, tls: Tls, destinations: Sequence[Destination], rules: Sequence[Rule]
) -> None:
    """Raises ValueError where one section counts on what another lacks."""
    if listener.tls_port and not (tls.certificate and tls.ca):
        raise ValueError(
            "listener.tls_port needs [tls] with certificate, key, and the ca that signs callers"
        )
    names = {destination.name.casefold() for destination in destinations}
    for number, rule in enumerate(rules, 1):
        for name in sorted((rule.send_to or names) - names):
            known = f"use {', '.join(sorted(names))}" if names else "add it as [[destinations]]"
            raise ValueError(f"rules[{number}].send_to: there is no destination {name!r}; {known}")
