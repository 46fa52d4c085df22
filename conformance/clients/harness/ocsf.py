"""Checks audit events against the published OCSF schema."""

import functools
from typing import Any

from jsonschema import Draft202012Validator
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema  # type: ignore[import-untyped]

Event = dict[str, Any]

VERSION = "1.8.0"
NETWORK, HTTP, DNS, FINDING, LIFECYCLE = 4001, 4002, 4003, 2004, 3004
ALLOWED, DENIED = 1, 2


def faults(event: Event) -> list[str]:
    """Every way in which `event` departs from its class, with the security_control profile."""
    found = [f"{error.json_path}: {error.message}" for error in _validator(event["class_uid"]).iter_errors(event)]
    # OCSF demands these too, but JSON Schema cannot say so.
    if event.get("type_uid") != event["class_uid"] * 100 + event.get("activity_id", 0):
        found.append("$.type_uid: does not follow from class_uid and activity_id")
    if event.get("metadata", {}).get("version") != VERSION:
        found.append(f"$.metadata.version: is not {VERSION}")
    return found


@functools.cache
def _validator(class_uid: int) -> Draft202012Validator:
    schemas = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=VERSION))
    name = schemas.lookup_class_name_from_uid(class_uid=class_uid)
    return Draft202012Validator(schemas.get_class_schema(class_name=name, profiles=["security_control"]))
