"""The paper half of `identity`: whether a fraction's objects all name one person."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import combinations

from isowatch.chart.fraction import Fraction
from isowatch.chart.objects import Origin, PatientRecord
from isowatch.checks.verdict import Judgement, flag
from isowatch.formats.header import Header

Token = tuple[str, str]  # a kind of object, and the UID of it or of its frame

_TITLES = {"mr", "mrs", "ms", "miss", "dr", "prof"}
_SPELT_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa", "æ": "ae"})


def judge_people(origins: Iterable[Origin]) -> Iterator[Judgement]:
    """A flag for each thing that they disagree on."""
    told: set[str] = set()
    distinct = {origin.person: origin.file.header.role.words for origin in origins}
    for (first, first_kind), (second, second_kind) in combinations(distinct.items(), 2):
        sexes = {first.sex, second.sex}
        for finding, words, differs in (
            ("name", "names", not is_same_name(first.name, second.name)),
            ("birth_date", "birth dates", len({first.birth_date, second.birth_date} - {None}) > 1),
            ("sex", "sexes", sexes == {"M", "F"}),
        ):
            if differs and finding not in told:
                told.add(finding)
                yield flag(
                    finding, f"The {first_kind} and the {second_kind} give different {words}."
                )


def issuers_of(headers: Sequence[Header]) -> list[str]:
    """For series of one ID. Machines often leave the issuer out; the same name then supplies it."""
    named = {(header.issuer, header.patient_name) for header in headers if header.issuer}
    issuers = []
    for header in headers:
        fitting = {issuer for issuer, name in named if is_same_name(name, header.patient_name)}
        issuers.append(fitting.pop() if not header.issuer and len(fitting) == 1 else header.issuer)
    return issuers


def is_same_name(first: str, second: str) -> bool:
    """Systems differ in case, accents, order, titles, and in whether they keep a middle name."""
    return any(
        _fits(*sorted((_words(a, spelt_out), _words(b, spelt_out)), key=len))
        for a in first.split("=")
        for b in second.split("=")
        if bool(a) == bool(first) and bool(b) == bool(second)
        for spelt_out in (False, True)
    )


def _words(name: str, spelt_out: bool) -> list[str]:
    name = name.casefold().translate(_SPELT_OUT if spelt_out else {}).replace("'", "")
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return [word for word in re.findall(r"[^\W_]+", plain) if word not in _TITLES]


def _fits(shorter: list[str], longer: list[str]) -> bool:
    if "".join(shorter) == "".join(longer):
        return True
    left = list(longer)
    for word in sorted(shorter, key=len, reverse=True):
        same = [w for w in left if w == word] or [
            w for w in left if _is_initial(word, w) or _is_initial(w, word)
        ]
        if not same:
            return False
        left.remove(same[0])
    return True


def _is_initial(letter: str, word: str) -> bool:
    return len(letter) == 1 and letter.isalpha() and word.startswith(letter)


def held_tokens(record: PatientRecord) -> set[Token]:
    frames = {frame for r in record.registrations for frame in r.frame_uids}
    tokens = {("plan", uid) for uid in record.plans}
    tokens |= {("plan frame", record.frame_of(p)) for p in record.plans.values() if p.is_clinical}
    tokens |= {("scan", scan.frame_uid) for scan in record.scans}
    tokens |= {("registration", frame) for frame in frames}
    return {token for token in tokens if token[1]}


def lacking_tokens(fraction: Fraction, record: PatientRecord) -> set[Token]:
    """What the fraction refers to and this patient does not have. Another patient may."""
    tokens = {("plan", event.plan_uid) for s in fraction.sessions for event in s.events}
    for setup in fraction.setups:
        registration = setup.match.registration
        if setup.match.matrix is None and registration is None:
            tokens |= {(kind, setup.scan.frame_uid) for kind in ("registration", "plan frame")}
        elif setup.match.matrix is None and registration:
            tokens |= {("plan frame", frame) for frame in registration.frame_uids}
    own_frames = {record.frame_of(plan) for plan in record.plans.values()}
    for session in fraction.sessions:
        tokens |= {
            ("scan", frame)
            for registration in session.loose_registrations
            for frame in set(registration.frame_uids) - own_frames
        }
    return {token for token in tokens if token[1]} - held_tokens(record)


def judge_strangers(lacking: set[Token], held_by_others: Collection[Token]) -> Iterator[Judgement]:
    for kind in sorted({token[0].split()[0] for token in lacking.intersection(held_by_others)}):
        yield flag(
            "patient_id", f"This fraction's {kind} was sent under another patient ID or issuer."
        )
