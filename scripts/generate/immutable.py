"""Refuses edits to the fields that make a job the same job, and to those that are set once."""

from scripts.generate.cel import FORBIDDEN, require
from scripts.generate.protos import Field, Message
from scripts.generate.text import Json

_ADVICE = "once the job is created; delete the job and create it again"


def add(message: Message, schema: Json, may_change: bool = False) -> None:
    """`may_change` says that of a field above the message."""
    for field in message.fields.values():
        if not _is_fixed(field, may_change):
            continue
        child = schema["properties"][field.name]
        # A field's own rule runs only if it has an old and a new value, so its parent checks that.
        if "default" not in child and not field.rule.get("required"):
            require(
                schema,
                f"has(self.{field.name}) == has(oldSelf.{field.name})",
                f"{field.name} cannot be added or removed {_ADVICE}",
                field=field.name,
                reason=FORBIDDEN,
            )
        if isinstance(field.type, Message) and not field.is_list:
            add(field.type, child, may_change or bool(field.rule.get("may_change")))
        else:
            text = f"{field.name} cannot be changed {_ADVICE}"
            require(child, "self == oldSelf", text, reason=FORBIDDEN)


def _is_fixed(field: Field, may_change: bool) -> bool:
    """Whether the field, or any under it, cannot be edited."""
    if field.rule.get("set_once"):
        return True
    may_change = may_change or bool(field.rule.get("may_change"))
    if isinstance(field.type, Message) and not field.is_list:
        return any(_is_fixed(child, may_change) for child in field.type.fields.values())
    return not may_change
