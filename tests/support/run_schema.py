"""Holds every run that the tests make to the published schema."""

import json
from pathlib import Path

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match


def without_room_for_new_keys(schema):
    """Readers must allow keys that they do not know, but we must not write one that the schema leaves out."""
    if schema.get("type") == "object" and "properties" in schema:
        schema["additionalProperties"] = False
    return schema


SCHEMA_FILE = Path(__file__).resolve().parents[2] / "results/run.schema.json"
SCHEMA = json.loads(SCHEMA_FILE.read_text(), object_hook=without_room_for_new_keys)
Draft202012Validator.check_schema(SCHEMA)


def validate(run):
    if error := best_match(Draft202012Validator(SCHEMA).iter_errors(run)):
        raise AssertionError(f"against the schema, at {list(error.absolute_path)}: {error.message[:500]}")


def files_under(folder):
    return {path for path in folder.rglob("run.json") if (path.parent / "journal.jsonl").exists()}


def validate_new(files, printed=""):
    for text in {printed, *(path.read_text() for path in files)}:
        if text.startswith('{\n"schema"'):
            validate(json.loads(text))
