"""Reads a model's record of the table that it was trained on."""

from __future__ import annotations

from dataclasses import replace

from elman.data.tables import Schema, upgrade_schema
from elman.runtime.model_file import Bundle, expect, setting


def saved_schema(bundle: Bundle) -> Schema | None:
    """The checked schema, from a file of either format. It is None if the data was no table."""
    upgraded = replace(bundle, settings={"columns": upgrade_schema(bundle.settings.get("columns"))})
    schema: Schema | None = setting(upgraded, "columns", Schema | None)
    expect(bundle, schema is None or schema.is_sound(), "its columns do not fit together")
    return schema
