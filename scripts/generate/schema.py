"""The part of a message's OpenAPI schema that the CRD and the REST API's document share."""

from collections.abc import Iterator, Sequence

from scripts.generate.protos import Enum, Field, Message, Oneof
from scripts.generate.text import Json

_SCALARS: dict[str, Json] = {
    "bool": {"type": "boolean"},
    "int32": {"type": "integer", "format": "int32"},
    "int64": {"type": "integer", "format": "int64"},
    "double": {"type": "number", "format": "double"},
    "string": {"type": "string"},
    "struct": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
}

_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_PATTERNS = {
    "FORMAT_ANY": r"^[^\x00]*$",  # Paths and arguments would silently end at a NUL.
    "FORMAT_DNS1035_LABEL": "^[a-z]([-a-z0-9]*[a-z0-9])?$",
    "FORMAT_DNS1123_LABEL": f"^{_LABEL}$",
    "FORMAT_DNS1123_SUBDOMAIN": rf"^{_LABEL}(\.{_LABEL})*$",
    "FORMAT_BYTES": r"^([0-9]+\.?[0-9]*|\.[0-9]+)([kMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]{1,2})?$",
}


def of_input(message: Message) -> Json:
    """The schema of the job that a user writes, with its fields' rules."""
    job = _object(message, checked=True)
    # Written out by the API server, this default would look like the user's own choice.
    trainers = at(job, "spec.workers.trainers")
    trainers["description"] += (
        f" Left out: one for each GPU of the template's limit, or else {trainers.pop('default')}."
    )
    return job


def of_output(message: Message) -> Json:
    """The schema of what the operator writes, which only its types constrain."""
    return _object(message, checked=False)


def objects(message: Message, schema: Json) -> Iterator[tuple[Message, Json]]:
    """A message and all those under it, each with its part of `schema`."""
    yield message, schema
    for field in message.fields.values():
        if isinstance(field.type, Message):
            child = schema["properties"][field.name]
            yield from objects(field.type, child["items"] if field.is_list else child)


def at(schema: Json, path: str) -> Json:
    """The schema of a field, such as `spec.workers.command`."""
    for name in path.split("."):
        schema = schema["properties"][name]
    return schema


def choices(oneof: Oneof) -> str:
    """Such as "exactly one of mlp and synthetic"."""
    if oneof.required and len(oneof.members) == 1:
        return oneof.members[0]
    return f"{'exactly' if oneof.required else 'at most'} one of {_listed(oneof.members)}"


def describe(field: Field) -> str:
    """Its comment, with those of its choices or its message."""
    sentences = [field.comment]
    if isinstance(field.type, Enum):
        values = [f"- `{word}`: {comment}" for word, comment in field.type.comments.items()]
        return "\n".join([field.comment, *values])
    if isinstance(field.type, Message):
        sentences.append(field.type.comment)
        sentences += [f"Give {choices(oneof)}." for oneof in field.type.oneofs]
    return " ".join(filter(None, sentences))


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _object(message: Message, checked: bool) -> Json:
    schema: Json = {"type": "object"}
    if required := [name for name, field in message.fields.items() if field.rule.get("required")]:
        schema["required"] = required
    schema["properties"] = {name: _field(field, checked) for name, field in message.fields.items()}
    return schema


def _field(field: Field, checked: bool) -> Json:
    value = _value(field, checked)
    schema: Json = {"description": describe(field)}
    if field.is_map:
        return schema | {"type": "object", "additionalProperties": value}
    if field.is_list:
        schema["type"] = "array"
        if field.rule.get("required"):
            schema["minItems"] = 1
        if "max_items" in field.rule:
            schema["maxItems"] = field.rule["max_items"]
        return schema | {"items": value}
    if field.default is not None:
        value["default"] = field.default
    return schema | value


def _value(field: Field, checked: bool) -> Json:
    """The schema of a singular field, or of one item of a list or map."""
    if isinstance(field.type, Message):
        return _object(field.type, checked)
    if isinstance(field.type, Enum):
        return {"type": "string", "enum": list(field.type.comments)}
    schema = dict(_SCALARS[field.type])
    if not checked:
        return schema
    if field.rule.get("format") == "FORMAT_BYTES":
        # As with Kubernetes' own quantities, a count of bytes needs no quotes.
        schema = {"anyOf": [{"type": "integer"}, schema], "x-kubernetes-int-or-string": True}
    return schema | (_text_rules(field.rule) if field.type == "string" else _bounds(field))


def _text_rules(rule: Json) -> Json:
    if "equals" in rule:
        return {"enum": [rule["equals"]]}
    lengths = {"minLength": 1, "maxLength": rule["max_length"]} if "max_length" in rule else {}
    return lengths | {"pattern": _PATTERNS[rule.get("format", "FORMAT_ANY")]}


def _bounds(field: Field) -> Json:
    # Not every version of Kubernetes checks `format: int32`.
    schema: Json = {"minimum": -(2**31), "maximum": 2**31 - 1} if field.type == "int32" else {}
    for name, keyword, exclusive in [
        ("min", "minimum", None),
        ("above", "minimum", "exclusiveMinimum"),
        ("max", "maximum", None),
        ("below", "maximum", "exclusiveMaximum"),
    ]:
        if name in field.rule:
            bound = field.rule[name]
            schema[keyword] = int(bound) if bound == int(bound) else bound
            if exclusive:
                schema[exclusive] = True
    return schema
