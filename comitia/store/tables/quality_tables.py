"""The tables of evaluations, their scores, and comparisons."""

from sqlalchemy import JSON, Double, Integer, Table

from comitia.store.tables.columns import Moment, key, metadata, optional, required

evaluations = Table(
    "evaluations",
    metadata,
    key("run_id"),
    key("id"),
    required("trace_id"),
    required("rubric"),
    required("rubric_version"),
    optional("judging_run_id"),
    optional("overall", Double),
    optional("error"),
    required("created_at", Moment),
)

scores = Table(
    "scores",
    metadata,
    key("run_id"),
    key("evaluation_id"),
    key("position", Integer),
    required("trace_id"),
    required("name"),
    required("kind"),
    optional("path"),
    required("value", Double),
    required("reason"),
    optional("model"),
    optional("verdicts", JSON),
)

# One row for each task and variant of a comparison.
trials = Table(
    "trials",
    metadata,
    key("comparison_id"),
    key("task", Integer),
    key("variant"),
    optional("run_id"),
    optional("trace_id"),
    required("record", JSON),
)
