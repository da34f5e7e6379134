"""Years of a four-machine clinic, copied inside the database from one fraction that was checked."""

from contextlib import contextmanager
from datetime import UTC, datetime, time, timedelta
from random import Random

import pandas as pd
import sqlalchemy as sql
from sqlalchemy import Column, Date, Integer, Text, case, cast, func, insert, select, true
from sqlalchemy.schema import AddConstraint, DropConstraint
from tqdm import tqdm

from isowatch.checks.verdict import Check
from isowatch.geometry.anatomy import Region
from isowatch.keys import key_of
from isowatch_services.core.tables import Row, now
from isowatch_services.core.tables.base import UtcTime
from isowatch_services.core.trail import tallies

MACHINES = ("LINAC1", "LINAC2", "LINAC3", "LINAC4")
REVIEWERS = ("first", "second", "third")
COURSE_LENGTH, USUAL_DAY, BUSY_DAY, SLICES = 20, 190, 300, 88
FLAGGED, UNCHECKED, NEVER_SIGNED = 0.02, 0.03, 0.02
FIRST_ID = 1000  # above the rows that are copied
STRIDE = 16  # of ids, for a fraction's rows in one table
BULK_SETTINGS = {"wal_level": "minimal", "max_wal_senders": 0, "fsync": "off", "autovacuum": "off"}

TABLES = Row.metadata.tables
_scratch = sql.MetaData()
slots = sql.Table(
    "slots",
    _scratch,
    Column("id", Integer, primary_key=True, autoincrement=False),
    *(Column(name, Integer) for name in ("chart", "number", "severity")),
    *(Column(name, Text) for name in ("patient_id", "patient_key", "machine", "region")),
    *(Column(name, Text) for name in ("verdict", "raised_by", "state", "reviewer", "version")),
    Column("day", Date),
    Column("at", UtcTime),
    Column("signed_at", UtcTime),
)
counter = sql.Table("counter", _scratch, Column("id", Integer, primary_key=True))
slot = slots.c


def timetable(fractions):
    """A slot for each fraction. The last twenty days are busy ones, and today is unsigned."""
    count = COURSE_LENGTH + max(-(-(fractions - COURSE_LENGTH * BUSY_DAY) // USUAL_DAY), 0)
    today, random, courses, rows = now().date(), Random(0), {}, []
    days = [*pd.bdate_range(end=today - timedelta(days=1), periods=count - 1).date, today]
    for index, day in enumerate(days):
        for lane in range(BUSY_DAY if count - index <= COURSE_LENGTH else USUAL_DAY):
            course = lane, (index + lane) // COURSE_LENGTH
            chart, earlier = courses.get(course) or (FIRST_ID + len(courses), 0)
            courses[course] = chart, earlier + 1
            at = datetime.combine(day, time(7), UTC) + timedelta(minutes=2 * lane)
            draw = random.random()
            verdict = "flag" if draw < FLAGGED else "not_checked"
            verdict = verdict if draw < FLAGGED + UNCHECKED else "pass"
            is_open = day == today or (verdict != "pass" and random.random() < NEVER_SIGNED)
            signed = "accepted_together" if verdict == "pass" else "accepted"
            rows.append(
                {
                    "id": FIRST_ID + len(rows),
                    "chart": chart,
                    "number": earlier + 1,
                    "severity": {"pass": 0, "not_checked": 10, "flag": 40}[verdict],
                    "patient_id": f"P{chart}",
                    "patient_key": key_of(f"P{chart}"),
                    "machine": MACHINES[lane % len(MACHINES)],
                    "region": list(Region)[chart % len(Region)].value,
                    "verdict": verdict,
                    "raised_by": "" if verdict == "pass" else random.choice(list(Check)).value,
                    "state": "open" if is_open else signed,
                    "reviewer": REVIEWERS[index % len(REVIEWERS)],
                    "version": f"model-{day.year}",
                    "day": day,
                    "at": at,
                    "signed_at": at + timedelta(hours=random.uniform(1, 20)),
                }
            )
    return rows


def _each_slot_with(table, condition=None):
    """An outer join, which neither database turns round: a fraction's rows must lie together."""
    return slots.outerjoin(table, true() if condition is None else condition)


def _copy(db, name, where=lambda _model: true(), /, **changes):
    """For each slot, the table's first rows that meet `where`, with columns changed."""
    table = TABLES[name]
    first = select(table).where(table.c.id < FIRST_ID).cte().prefix_with("MATERIALIZED")
    model = first.c
    values = {column.name: model[column.name] for column in table.c}
    values |= {
        key: change(model) if callable(change) else change for key, change in changes.items()
    }
    query = select(*values.values()).select_from(_each_slot_with(first))
    query = query.where(where(model)).order_by(slot.id)
    db.execute(insert(table).from_select(list(values), query))


def _add(db, name, source, *where, **values):
    columns = (v if hasattr(v, "type") else sql.literal(v) for v in values.values())
    query = select(*columns).select_from(source).where(*where)
    db.execute(insert(TABLES[name]).from_select(list(values), query))


def _key(*numbers):
    """Short and rising, so that an index of them is cheap to build."""
    return cast(cast(numbers[0], sql.BigInteger) * 1000 + sum(numbers[1:]) + 10**14, Text)


def _fill(db, patient_id, roles):
    def edited(column, *more):
        text = cast(column, Text)
        for old, new in ((patient_id, slot.patient_id), ("LINAC1", slot.machine), *more):
            text = func.replace(text, old, new)
        is_json = db.dialect.name == "postgresql" and isinstance(column.type, sql.JSON)
        return cast(text, sql.JSON) if is_json else text

    def own(column):
        return slot.id * STRIDE + column

    def series_of(column):  # the plan, its structures and its CT come with the first fraction
        return case((column.in_(planning), starts.c.id * STRIDE + column), else_=own(column))

    def verdict(model):
        is_raised = (model.check_name == slot.raised_by) | (model.kind == "fraction")
        return case((is_raised, slot.verdict), else_=model.verdict)

    planning = [roles[role] for role in ("plan", "structure_set", "planning_ct")]
    checks = db.scalars(select(TABLES["results"].c.id).filter_by(kind="check")).all()
    starts = slots.alias()
    is_first, is_signed = slot.number == 1, slot.state != "open"
    of_patient = {"id": slot.chart, "key": _key(slot.chart), "patient_key": slot.patient_key}
    of_patient |= {"patient_id": slot.patient_id, "patient_name": "Family^" + slot.patient_id}
    _copy(db, "charts", lambda _: is_first, **of_patient)
    course = {"id": slot.chart, "chart_id": slot.chart, "planned_fractions": sql.literal(20)}
    _copy(db, "courses", lambda _: is_first, **course, review_due_on=sql.null())
    _copy(
        db,
        "fractions",
        **{name: slot[name] for name in ("id", "number", "at", "day", "machine", "region")},
        name=_key(slot.id),
        chart_id=slot.chart,
        course_id=slot.chart,
        verdict=slot.verdict,
        severity=slot.severity,
        review_state=slot.state,
    )
    _copy(
        db,
        "series",
        lambda model: is_first | model.id.not_in(planning),
        id=lambda model: own(model.id),
        key=lambda model: _key(slot.id, model.id),
        patient_key=slot.patient_key,
        header=lambda model: edited(model.header),
        received_at=slot.at,
    )
    with_start = slots.join(starts, (starts.c.chart == slot.chart) & (starts.c.number == 1))
    membership = {"id": own(counter.c.id), "fraction_id": slot.id}
    membership["series_id"] = series_of(counter.c.id)
    is_series = counter.c.id.in_(list(roles.values()))
    _add(db, "fraction_series", with_start.join(counter, is_series), **membership)
    for role, series_id in sorted(roles.items(), key=lambda pair: pair[1]):
        size = {"cbct": SLICES, "planning_ct": 150}.get(role, 1)
        key = _key(series_id * 10**7 + slot.id, counter.c.id)
        stored = {"digest": key, "sop_key": key, "series_id": own(series_id), "sender": "L"}
        stored |= {"header": f'{{"role":"{role}"}}', "received_at": slot.at}
        which = is_first if series_id in planning else true()
        _add(db, "objects", _each_slot_with(counter, counter.c.id <= size), which, **stored)
    _copy(
        db,
        "results",
        lambda model: model.superseded_at.is_(None),
        id=lambda model: own(model.id),
        series_id=lambda model: own(model.series_id),
        fraction_id=lambda model: case((model.fraction_id.is_not(None), slot.id)),
        body=lambda model: edited(
            model.body,
            ('"verdict": "pass"', '"verdict": "' + func.coalesce(verdict(model), "") + '"'),
        ),
        inputs=sql.literal([key_of(n) for n in range(6)], sql.JSON),
        verdict=verdict,
        model_version=lambda model: case((model.model_version.is_not(None), slot.version)),
        **{name: slot[name] for name in ("patient_key", "machine", "day")},
        created_at=slot.at,
    )
    of_result = {"id": lambda model: own(model.id), "result_id": lambda m: own(m.result_id)}
    _copy(db, "outputs", **of_result)
    review = {"result_id": own(counter.c.id), "viewed": slot.state == "accepted", "comment": ""}
    review |= {"id": own(counter.c.id), "reviewer": slot.reviewer, "signed_at": slot.signed_at}
    _add(db, "reviews", _each_slot_with(counter, counter.c.id.in_(checks)), is_signed, **review)
    job = {"id": slot.id, "key": _key(slot.id), "series_id": own(roles["cbct"]), "due_at": slot.at}
    _copy(db, "jobs", lambda model: model.task == "region", **job)
    sent = {"id": slot.id, "digest": _key(slot.id), "result_id": own(checks[0]), "refusals": 0}
    sent |= {"destination": "pacs", "document": "sr", "due_at": slot.at, "sent_at": slot.at}
    _add(db, "deliveries", slots, **sent)
    entry = {"id": own(counter.c.id), "at": slot.at, "actor": slot.reviewer, "seal": "0" * 64}
    entry |= {"action": "fraction viewed", "patient_id": slot.patient_id, "previous": "0" * 64}
    entry["details"] = sql.literal({"fraction": 1}, sql.JSON)
    _add(db, "audit_events", _each_slot_with(counter, counter.c.id <= 3), **entry)


def _finish_courses(db):
    """The running ones have a chart review due, on one of seven days round today."""
    courses, fractions = TABLES["courses"], TABLES["fractions"]
    treated = select(func.count()).where(fractions.c.course_id == courses.c.id).scalar_subquery()
    db.execute(courses.update().values(treated_fractions=treated))
    today = now().date()
    for step in range(7):
        running = select(slot.chart).where(slot.day == today, slot.chart % 7 == step)
        due = {"review_due_on": today + timedelta(step - 1), "review_reason": "five fractions"}
        db.execute(courses.update().where(courses.c.id.in_(running)).values(**due))


@contextmanager
def _loading_sqlite(db):
    db.connection.driver_connection.executescript(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF;"
        " PRAGMA cache_size = -400000"
    )
    yield


@contextmanager
def _loading_postgresql(db):
    """With no foreign keys checked, and unique keys built afterwards where nothing needs them."""
    run = db.exec_driver_sql
    run("SET session_replication_role = replica; SET maintenance_work_mem = '1500MB'")
    # Under BULK_SETTINGS, a table that was emptied in this transaction is written with no log.
    for name in TABLES:
        run(f"CREATE TEMPORARY TABLE first_{name} AS TABLE {name}")
    run(f"TRUNCATE {', '.join(TABLES)}")
    for name in TABLES:
        run(f"INSERT INTO {name} TABLE first_{name}")
    keys = [
        key
        for name in ("objects", "reviews", "outputs", "fraction_series", "audit_events")
        for key in TABLES[name].constraints
        if isinstance(key, sql.PrimaryKeyConstraint | sql.UniqueConstraint)
    ]
    for key in keys:
        db.execute(DropConstraint(key))
    for column in ("digest", "sop_key"):  # only ever compared for equality, and slow to collate
        run(f'ALTER TABLE objects ALTER {column} TYPE text COLLATE "C"')
    yield
    for key in tqdm(keys, "Keys", leave=False):
        db.execute(AddConstraint(key))
    for name, table in TABLES.items():
        sequence = func.pg_get_serial_sequence(name, "id")
        db.execute(select(func.setval(sequence, func.coalesce(func.max(table.c.id), 1))))


def _vacuum(engine):
    """As autovacuum would have over the years, so that it does not begin while pages are timed."""
    if engine.dialect.name == "postgresql":
        with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as db:
            db.exec_driver_sql("VACUUM ANALYZE")


def multiply(node, fractions):
    """The node holds one checked fraction, and nothing runs on it."""
    engine = node.database.engine
    indexes = [index for table in TABLES.values() for index in table.indexes]
    loading = _loading_sqlite if engine.dialect.name == "sqlite" else _loading_postgresql
    with engine.connect() as db:
        with loading(db):
            _scratch.create_all(db)
            db.execute(insert(slots), timetable(fractions))
            db.execute(insert(counter), [{"id": n} for n in range(1, 151)])
            db.exec_driver_sql("CREATE INDEX starts ON slots (chart, number)")
            patient_id = db.scalar(select(TABLES["charts"].c.patient_id))
            roles = dict(db.execute(select(TABLES["series"].c["role", "id"])).all())
            for index in indexes:
                index.drop(db)
            _fill(db, patient_id, roles)
            for index in tqdm(indexes, "Indexing", leave=False):
                index.create(db)
        _finish_courses(db)
        _scratch.drop_all(db)
        db.commit()
    engine.dispose()
    _vacuum(engine)
    tallies.outdate_all(node)
    for day in tqdm(tallies.stale_days(node), "Counting", leave=False):
        tallies.count_day(node, day)
    _vacuum(engine)
