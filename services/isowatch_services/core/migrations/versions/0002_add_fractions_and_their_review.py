"""Add fractions and their review"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "bookmarks",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("row_id", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_bookmarks")),
        sa.UniqueConstraint("name", name=op.f("uq_bookmarks_name")),
    )
    op.create_table(
        "charts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("patient_key", sa.Text(), nullable=False),
        sa.Column("patient_id", sa.Text(), nullable=False),
        sa.Column("issuer", sa.Text(), nullable=False),
        sa.Column("patient_name", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_charts")),
        sa.UniqueConstraint("key", name=op.f("uq_charts_key")),
    )
    with op.batch_alter_table("charts", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_charts_patient_key"), ["patient_key"], unique=False)

    op.create_table(
        "commissionings",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("physicist", sa.Text(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("is_commissioned", sa.Boolean(), nullable=False),
        sa.Column("recorded_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_commissionings")),
    )
    op.create_table(
        "commitments",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("transaction_uid", sa.Text(), nullable=False),
        sa.Column("ae_title", sa.Text(), nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("objects", sa.JSON(), nullable=False),
        sa.Column("asked_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_commitments")),
    )
    op.create_table(
        "measurements",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("found", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_measurements")),
        sa.UniqueConstraint("fingerprint", name=op.f("uq_measurements_fingerprint")),
    )
    op.create_table(
        "pull_states",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("open_from", sa.Date(), nullable=True),
        sa.Column("started_at", sa.DateTime(), nullable=True),
        sa.Column("finished_at", sa.DateTime(), nullable=True),
        sa.Column("faults", sa.JSON(), nullable=False),
        sa.Column("is_large", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_pull_states")),
        sa.UniqueConstraint("source", name=op.f("uq_pull_states_source")),
    )
    op.create_table(
        "source_series",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("study_key", sa.Text(), nullable=False),
        sa.Column("series_key", sa.Text(), nullable=False),
        sa.Column("study_uid", sa.Text(), nullable=False),
        sa.Column("patient_id", sa.Text(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("first_day", sa.Date(), nullable=True),
        sa.Column("last_day", sa.Date(), nullable=True),
        sa.Column("has_undated", sa.Boolean(), nullable=False),
        sa.Column("listed_at", sa.DateTime(), nullable=False),
        sa.Column("settled", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_source_series")),
        sa.UniqueConstraint(
            "study_key", "series_key", name=op.f("uq_source_series_study_key_series_key")
        ),
    )
    with op.batch_alter_table("source_series", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_source_series_last_day"), ["last_day"], unique=False)

    op.create_table(
        "stale_days",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_stale_days")),
    )
    op.create_table(
        "tallies",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("month", sa.Text(), nullable=False),
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("model_version", sa.Text(), nullable=False),
        sa.Column("results", sa.Integer(), nullable=False),
        sa.Column("reviewers", sa.Text(), nullable=False),
        sa.Column("current", sa.Integer(), nullable=False),
        sa.Column("counted", sa.Integer(), nullable=False),
        sa.Column("known", sa.Integer(), nullable=False),
        sa.Column("waits_s", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("unanswered", sa.Integer(), nullable=False),
        sa.Column("corrected", sa.Integer(), nullable=False),
        sa.Column("confidences", sa.Integer(), nullable=False),
        sa.Column("confidence_sum", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tallies")),
    )
    with op.batch_alter_table("tallies", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_tallies_day"), ["day"], unique=False)
        batch_op.create_index(
            "ix_tallies_name", ["name", "day", "verdict", "machine", "counted"], unique=False
        )

    op.create_table(
        "courses",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("chart_id", sa.Integer(), nullable=False),
        sa.Column("plan_uids", sa.JSON(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("is_clinical", sa.Boolean(), nullable=False),
        sa.Column("planned_fractions", sa.Integer(), nullable=True),
        sa.Column("treated_fractions", sa.Integer(), nullable=False),
        sa.Column("review_due_on", sa.Date(), nullable=True),
        sa.Column("review_reason", sa.Text(), nullable=True),
        sa.Column("withdrawn_at", sa.DateTime(), nullable=True),
        sa.ForeignKeyConstraint(["chart_id"], ["charts.id"], name=op.f("fk_courses_chart_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_courses")),
    )
    with op.batch_alter_table("courses", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_courses_chart_id"), ["chart_id"], unique=False)
        batch_op.create_index(
            batch_op.f("ix_courses_review_due_on"), ["review_due_on"], unique=False
        )

    op.create_table(
        "live_traces",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("series_id", sa.Integer(), nullable=False),
        sa.Column("last_object_id", sa.Integer(), nullable=False),
        sa.Column("next_frame", sa.Integer(), nullable=False),
        sa.Column("points", sa.Integer(), nullable=False),
        sa.Column("tracker", sa.JSON(), nullable=False),
        sa.Column("notes", sa.JSON(), nullable=False),
        sa.Column("updated_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(
            ["series_id"], ["series.id"], name=op.f("fk_live_traces_series_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_live_traces")),
        sa.UniqueConstraint("series_id", name=op.f("uq_live_traces_series_id")),
    )
    with op.batch_alter_table("live_traces", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_live_traces_updated_at"), ["updated_at"], unique=False)

    op.create_table(
        "mentions",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("chart_id", sa.Integer(), nullable=False),
        sa.Column("is_held", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["chart_id"], ["charts.id"], name=op.f("fk_mentions_chart_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_mentions")),
    )
    with op.batch_alter_table("mentions", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_mentions_chart_id"), ["chart_id"], unique=False)
        batch_op.create_index(batch_op.f("ix_mentions_key"), ["key"], unique=False)

    op.create_table(
        "reassignments",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("source_id", sa.Integer(), nullable=False),
        sa.Column("target_id", sa.Integer(), nullable=False),
        sa.Column("is_merge", sa.Boolean(), nullable=False),
        sa.Column("patient", sa.JSON(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("undone_at", sa.DateTime(), nullable=True),
        sa.Column("undone_by", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["source_id"], ["charts.id"], name=op.f("fk_reassignments_source_id")
        ),
        sa.ForeignKeyConstraint(
            ["target_id"], ["charts.id"], name=op.f("fk_reassignments_target_id")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_reassignments")),
    )
    with op.batch_alter_table("reassignments", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_reassignments_source_id"), ["source_id"], unique=False)
        batch_op.create_index(batch_op.f("ix_reassignments_target_id"), ["target_id"], unique=False)

    op.create_table(
        "removals",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("series_id", sa.Integer(), nullable=False),
        sa.Column("removed_at", sa.DateTime(), nullable=False),
        sa.Column("is_swept", sa.Boolean(), nullable=False),
        sa.Column("returned_at", sa.DateTime(), nullable=True),
        sa.ForeignKeyConstraint(["series_id"], ["series.id"], name=op.f("fk_removals_series_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_removals")),
        sa.UniqueConstraint("series_id", name=op.f("uq_removals_series_id")),
    )
    op.create_table(
        "chart_reviews",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("course_id", sa.Integer(), nullable=False),
        sa.Column("reviewer", sa.Text(), nullable=False),
        sa.Column("occasion", sa.Text(), nullable=False),
        sa.Column("comment", sa.Text(), nullable=False),
        sa.Column("signed_at", sa.DateTime(), nullable=False),
        sa.Column("treated_fractions", sa.Integer(), nullable=False),
        sa.Column("is_final", sa.Boolean(), nullable=False),
        sa.Column("covered", sa.JSON(), nullable=False),
        sa.Column("pdf_digest", sa.Text(), nullable=False),
        sa.Column("dicom_digest", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["course_id"], ["courses.id"], name=op.f("fk_chart_reviews_course_id")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_chart_reviews")),
    )
    with op.batch_alter_table("chart_reviews", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_chart_reviews_course_id"), ["course_id"], unique=False)

    op.create_table(
        "fractions",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("chart_id", sa.Integer(), nullable=True),
        sa.Column("course_id", sa.Integer(), nullable=True),
        sa.Column("plan_uid", sa.Text(), nullable=False),
        sa.Column("plan_label", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=True),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("region", sa.Text(), nullable=True),
        sa.Column("is_clinical", sa.Boolean(), nullable=False),
        sa.Column("is_treated", sa.Boolean(), nullable=False),
        sa.Column("is_imaged", sa.Boolean(), nullable=False),
        sa.Column("is_checked", sa.Boolean(), nullable=False),
        sa.Column("details", sa.JSON(), nullable=False),
        sa.Column("withdrawn_at", sa.DateTime(), nullable=True),
        sa.Column("verdict", sa.Text(), nullable=True),
        sa.Column("severity", sa.Integer(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("review_state", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["chart_id"], ["charts.id"], name=op.f("fk_fractions_chart_id")),
        sa.ForeignKeyConstraint(["course_id"], ["courses.id"], name=op.f("fk_fractions_course_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_fractions")),
    )
    with op.batch_alter_table("fractions", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_fractions_chart_id"), ["chart_id"], unique=False)
        batch_op.create_index(batch_op.f("ix_fractions_course_id"), ["course_id"], unique=False)
        batch_op.create_index(batch_op.f("ix_fractions_day"), ["day"], unique=False)
        batch_op.create_index("ix_fractions_machine_at", ["machine", "at"], unique=False)
        batch_op.create_index("ix_fractions_worklist", ["review_state", "severity"], unique=False)

    op.create_table(
        "holds",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("course_id", sa.Integer(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("placed_by", sa.Text(), nullable=False),
        sa.Column("placed_at", sa.DateTime(), nullable=False),
        sa.Column("series_ids", sa.JSON(), nullable=False),
        sa.Column("snapshot", sa.Text(), nullable=False),
        sa.Column("released_by", sa.Text(), nullable=True),
        sa.Column("released_at", sa.DateTime(), nullable=True),
        sa.Column("release_reason", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["course_id"], ["courses.id"], name=op.f("fk_holds_course_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_holds")),
    )
    with op.batch_alter_table("holds", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_holds_course_id"), ["course_id"], unique=False)

    op.create_table(
        "live_points",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("trace_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("body", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["trace_id"],
            ["live_traces.id"],
            name=op.f("fk_live_points_trace_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_live_points")),
        sa.UniqueConstraint("trace_id", "number", name=op.f("uq_live_points_trace_id_number")),
    )
    op.create_table(
        "moved_series",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("reassignment_id", sa.Integer(), nullable=False),
        sa.Column("series_id", sa.Integer(), nullable=False),
        sa.Column("copy_id", sa.Integer(), nullable=True),
        sa.Column("originals", sa.JSON(), nullable=False),
        sa.Column("copies", sa.JSON(), nullable=False),
        sa.Column("fault", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["copy_id"], ["series.id"], name=op.f("fk_moved_series_copy_id")),
        sa.ForeignKeyConstraint(
            ["reassignment_id"], ["reassignments.id"], name=op.f("fk_moved_series_reassignment_id")
        ),
        sa.ForeignKeyConstraint(
            ["series_id"], ["series.id"], name=op.f("fk_moved_series_series_id")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_moved_series")),
    )
    with op.batch_alter_table("moved_series", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_moved_series_copy_id"), ["copy_id"], unique=False)
        batch_op.create_index(
            batch_op.f("ix_moved_series_reassignment_id"), ["reassignment_id"], unique=False
        )
        batch_op.create_index(batch_op.f("ix_moved_series_series_id"), ["series_id"], unique=False)

    op.create_table(
        "fraction_series",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("fraction_id", sa.Integer(), nullable=False),
        sa.Column("series_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["fraction_id"], ["fractions.id"], name=op.f("fk_fraction_series_fraction_id")
        ),
        sa.ForeignKeyConstraint(
            ["series_id"], ["series.id"], name=op.f("fk_fraction_series_series_id")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_fraction_series")),
    )
    with op.batch_alter_table("fraction_series", schema=None) as batch_op:
        batch_op.create_index(
            batch_op.f("ix_fraction_series_fraction_id"), ["fraction_id"], unique=False
        )
        batch_op.create_index(
            batch_op.f("ix_fraction_series_series_id"), ["series_id"], unique=False
        )

    op.create_table(
        "notifications",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("fraction_id", sa.Integer(), nullable=True),
        sa.Column("series_id", sa.Integer(), nullable=True),
        sa.Column("findings", sa.JSON(), nullable=False),
        sa.Column("due_at", sa.DateTime(), nullable=False),
        sa.Column("sent_at", sa.DateTime(), nullable=True),
        sa.ForeignKeyConstraint(
            ["fraction_id"], ["fractions.id"], name=op.f("fk_notifications_fraction_id")
        ),
        sa.ForeignKeyConstraint(
            ["series_id"], ["series.id"], name=op.f("fk_notifications_series_id")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_notifications")),
    )
    with op.batch_alter_table("notifications", schema=None) as batch_op:
        batch_op.create_index(
            batch_op.f("ix_notifications_fraction_id"), ["fraction_id"], unique=False
        )
        batch_op.create_index(batch_op.f("ix_notifications_sent_at"), ["sent_at"], unique=False)
        batch_op.create_index(batch_op.f("ix_notifications_series_id"), ["series_id"], unique=False)

    op.create_table(
        "acknowledgements",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("chart_id", sa.Integer(), nullable=False),
        sa.Column("plan_uid", sa.Text(), nullable=False),
        sa.Column("plan_label", sa.Text(), nullable=False),
        sa.Column("check_name", sa.Text(), nullable=False),
        sa.Column("findings", sa.JSON(), nullable=False),
        sa.Column("bound", sa.Double(), nullable=False),
        sa.Column("unit", sa.Text(), nullable=False),
        sa.Column("finding_bounds", sa.JSON(), nullable=False),
        sa.Column("starts_at", sa.DateTime(), nullable=False),
        sa.Column("expires_on", sa.Date(), nullable=False),
        sa.Column("result_id", sa.Integer(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("reviewer", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("withdrawn_at", sa.DateTime(), nullable=True),
        sa.Column("withdrawn_by", sa.Text(), nullable=True),
        sa.Column("withdrawal_reason", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["chart_id"], ["charts.id"], name=op.f("fk_acknowledgements_chart_id")
        ),
        sa.ForeignKeyConstraint(
            ["result_id"], ["results.id"], name=op.f("fk_acknowledgements_result_id")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_acknowledgements")),
    )
    with op.batch_alter_table("acknowledgements", schema=None) as batch_op:
        batch_op.create_index(
            batch_op.f("ix_acknowledgements_chart_id"), ["chart_id"], unique=False
        )
        batch_op.create_index(
            batch_op.f("ix_acknowledgements_result_id"), ["result_id"], unique=False
        )

    with op.batch_alter_table("audit_events", schema=None) as batch_op:
        batch_op.add_column(sa.Column("patient_id", sa.Text(), nullable=True))
        batch_op.add_column(sa.Column("previous", sa.Text(), nullable=True))
        batch_op.add_column(sa.Column("seal", sa.Text(), nullable=True))
        batch_op.create_index("ix_audit_events_action", ["action", "at"], unique=False)
        batch_op.create_index("ix_audit_events_actor", ["actor", "at"], unique=False)
        batch_op.create_index(
            "ix_audit_events_actor_action", ["actor", "action", "at"], unique=False
        )
        batch_op.create_index("ix_audit_events_patient", ["patient_id", "at"], unique=False)

    with op.batch_alter_table("deliveries", schema=None) as batch_op:
        batch_op.alter_column("result_id", existing_type=sa.INTEGER(), nullable=True)

    with op.batch_alter_table("jobs", schema=None) as batch_op:
        batch_op.add_column(sa.Column("chart_id", sa.Integer(), nullable=True))
        batch_op.create_index(batch_op.f("ix_jobs_chart_id"), ["chart_id"], unique=False)
        batch_op.create_foreign_key(batch_op.f("fk_jobs_chart_id"), "charts", ["chart_id"], ["id"])

    with op.batch_alter_table("objects", schema=None) as batch_op:
        batch_op.add_column(sa.Column("sop_key", sa.Text(), nullable=True))
        batch_op.create_index(batch_op.f("ix_objects_sop_key"), ["sop_key"], unique=False)

    with op.batch_alter_table("results", schema=None) as batch_op:
        batch_op.add_column(sa.Column("fraction_id", sa.Integer(), nullable=True))
        batch_op.add_column(sa.Column("patient_key", sa.Text(), nullable=True))
        batch_op.add_column(sa.Column("machine", sa.Text(), nullable=True))
        batch_op.add_column(sa.Column("day", sa.Date(), nullable=True))
        batch_op.add_column(sa.Column("check_name", sa.Text(), nullable=True))
        batch_op.add_column(sa.Column("verdict", sa.Text(), nullable=True))
        batch_op.add_column(sa.Column("model_version", sa.Text(), nullable=True))
        batch_op.alter_column("series_id", existing_type=sa.INTEGER(), nullable=True)
        batch_op.create_index(
            "ix_results_day", ["day", "verdict", "check_name", "machine", "kind"], unique=False
        )
        batch_op.create_index(batch_op.f("ix_results_fraction_id"), ["fraction_id"], unique=False)
        batch_op.create_index("ix_results_fraction_kind", ["fraction_id", "kind"], unique=False)
        batch_op.create_index("ix_results_patient_key", ["patient_key"], unique=False)
        batch_op.create_foreign_key(
            batch_op.f("fk_results_fraction_id"), "fractions", ["fraction_id"], ["id"]
        )

    with op.batch_alter_table("reviews", schema=None) as batch_op:
        batch_op.add_column(
            sa.Column("decision", sa.Text(), server_default="accepted", nullable=False)
        )
        batch_op.add_column(sa.Column("owner", sa.Text(), nullable=True))
        batch_op.add_column(
            sa.Column("viewed", sa.Boolean(), server_default=sa.true(), nullable=False)
        )

    with op.batch_alter_table("series", schema=None) as batch_op:
        batch_op.add_column(sa.Column("withdrawn_at", sa.DateTime(), nullable=True))

    with op.batch_alter_table("tokens", schema=None) as batch_op:
        batch_op.add_column(sa.Column("label", sa.Text(), server_default="", nullable=False))
        batch_op.add_column(sa.Column("expires_at", sa.DateTime(), nullable=True))
