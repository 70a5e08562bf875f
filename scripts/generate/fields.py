"""The manual's reference of a job's fields, in Markdown."""

from collections.abc import Iterator

from scripts.generate.protos import Enum, Field, Message
from scripts.generate.schema import describe

_OPENING = """\
<!-- Generated from proto/job.proto by `make generate`. Do not edit. -->
# A job's fields

Fields marked ✓ may change when a job is [resumed](job.md#resuming). [The job file](job.md) has
examples, and the rules that span fields.
"""

_COLUMNS = """\
| Field | Type | Default | Meaning | May change |
|---|---|---|---|---|"""

_TYPES = {
    "bool": "true or false",
    "int32": "integer",
    "int64": "integer",
    "double": "number",
    "string": "text",
    "struct": "mapping",
}

_FORMATS = {
    "FORMAT_DNS1035_LABEL": "lower-case letters, digits and inner hyphens, from a letter",
    "FORMAT_DNS1123_LABEL": "lower-case letters, digits and inner hyphens",
    "FORMAT_DNS1123_SUBDOMAIN": "a DNS name",
    "FORMAT_BYTES": "[a size](job.md#sizes)",
}

_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def page(job: Message) -> str:
    """A table for the top level, one for `spec`'s plain fields, and one for each of its blocks."""
    spec = job.child("spec").fields.values()
    top = [row for field in job.fields.values() if field.name != "spec" for row in _rows(field)]
    plain = [row for field in spec if not isinstance(field.type, Message) for row in _rows(field)]
    sections = [
        _section("Top level", "All else is under `spec`, which is required.", top),
        _section("spec", job.fields["spec"].comment, plain),
    ]
    for block in spec:
        if isinstance(block.type, Message):
            rows = list(_rows_under(block, "", _mark(block, "")))
            sections.append(_section(f"spec.{block.name}", describe(block), rows))
    return "\n".join([_OPENING, *sections])


def _section(title: str, about: str, rows: list[str]) -> str:
    return "\n".join([f"## {title}", "", about, "", _COLUMNS, *rows, ""])


def _rows(field: Field, parent: str = "", inherited_mark: str = "") -> Iterator[str]:
    path, mark = parent + field.name, _mark(field, inherited_mark)
    meaning = describe(field).replace("\n- ", "<br>").replace("*", r"\*")
    yield f"| `{path}` | {_type(field)} | {_default(field)} | {meaning} | {mark} |"
    yield from _rows_under(field, path + ("[]." if field.is_list else "."), mark)


def _rows_under(field: Field, prefix: str, mark: str) -> Iterator[str]:
    if isinstance(field.type, Message):
        for child in field.type.fields.values():
            yield from _rows(child, prefix, mark)


def _mark(field: Field, inherited: str) -> str:
    if field.rule.get("set_once"):
        return "✓, but not by an edit on Kubernetes"
    return "✓" if field.rule.get("may_change") else inherited


def _default(field: Field) -> str:
    if field.rule.get("required"):
        return "required"
    match field.default:
        case None:
            return ""
        case bool(choice):
            return str(choice).lower()
        case str(word):
            return f"`{word}`"
        case number:
            return f"{number:g}".replace("e-0", "e-")


def _type(field: Field) -> str:
    value = _value(field)
    if field.is_map:
        return f"mapping to {value}"
    if not field.is_list:
        return value
    most = field.rule.get("max_items")
    return f"list{f' of up to {_number(most)}' if most else ''}: {value}"


def _value(field: Field) -> str:
    """The type and bounds of a singular field, or of one item of a list or mapping."""
    rule = field.rule
    if isinstance(field.type, Message):
        return "block"
    if isinstance(field.type, Enum):
        return "choice"
    if "equals" in rule:
        return f"`{rule['equals']}`"
    parts = [_FORMATS[rule["format"]] if "format" in rule else _TYPES[field.type]]
    if "max_length" in rule and rule.get("format") != "FORMAT_BYTES":
        parts.append(f"up to {_number(rule['max_length'])} bytes")
    if "min" in rule and "max" in rule:
        parts.append(f"{_number(rule['min'])} to {_number(rule['max'])}")
    else:
        words = {"min": "from", "above": "above", "max": "up to", "below": "below"}
        parts += [f"{word} {_number(rule[name])}" for name, word in words.items() if name in rule]
    return ", ".join(parts)


def _number(bound: float) -> str:
    if bound != int(bound):
        return str(bound)
    digits = str(int(bound))
    if bound >= 10**6 and digits.rstrip("0") == "1":
        return "10" + str(len(digits) - 1).translate(_SUPERSCRIPTS)
    return f"{int(bound):,}"
