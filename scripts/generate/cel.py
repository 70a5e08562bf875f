"""Attaches rules in the Common Expression Language to a CRD's schema."""

from scripts.generate.text import Json

REQUIRED = "FieldValueRequired"
FORBIDDEN = "FieldValueForbidden"


def require(schema: Json, rule: str, message: str, *, field: str = "", reason: str = "") -> None:
    """Refuses a value for which `rule` is false, blaming its `field` if one is named."""
    validation = {"rule": rule, "message": message}
    if field:
        validation["fieldPath"] = f".{field}"
    if reason:
        validation["reason"] = reason
    schema.setdefault("x-kubernetes-validations", []).append(validation)
