"""The TrainingJob CustomResourceDefinition."""

from collections.abc import Iterable

from scripts.generate import immutable, job_rules, schema
from scripts.generate.cel import require
from scripts.generate.protos import Field, Message, Oneof
from scripts.generate.text import Json

_PLURAL = "trainingjobs"
_NEEDS_VALUE = "a choice needs a value, so write {} for all defaults"

# Name, type, field, and 1 for those that only `-o wide` shows.
_COLUMNS = [
    ("State", "string", "status.state", 0),
    ("Step", "integer", "status.step", 0),
    ("Workers", "integer", "status.workers", 0),
    ("Restarts", "integer", "status.restarts", 0),
    ("Age", "date", "metadata.creationTimestamp", 0),
    ("Loss", "number", "status.loss", 1),
    ("Message", "string", "status.message", 1),
]


def definition(job: Message, status: Message) -> Json:
    group, version = job.fields["apiVersion"].rule["equals"].split("/")
    kind = job.fields["kind"].rule["equals"]
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "subresources": {
            "status": {},
            "scale": {
                "specReplicasPath": ".spec.workers.replicas",
                "statusReplicasPath": ".status.workers",
                "labelSelectorPath": ".status.selector",
            },
        },
        "additionalPrinterColumns": [
            {"name": name, "type": type_, "jsonPath": f".{field}", "priority": priority}
            for name, type_, field, priority in _COLUMNS
        ],
        "schema": {"openAPIV3Schema": _root(job, status)},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{_PLURAL}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {
                "kind": kind,
                "listKind": f"{kind}List",
                "plural": _PLURAL,
                "singular": kind.lower(),
                "shortNames": ["tj"],
            },
            "versions": [served],
        },
    }


def _root(job: Message, status: Message) -> Json:
    whole = schema.of_input(job)
    fields = whole["properties"]
    return {
        "description": job.comment,
        "type": "object",
        "required": ["spec"],
        "properties": {
            # The API server checks these two itself, and lets a CRD constrain only the name.
            **{
                name: {"description": fields[name]["description"], "type": "string"}
                for name in ("apiVersion", "kind")
            },
            "metadata": {
                "type": "object",
                "properties": {"name": schema.at(whole, "metadata.name")},
            },
            "spec": _spec(job.child("spec"), fields["spec"]),
            "status": _status(status),
        },
    }


def _spec(message: Message, spec: Json) -> Json:
    # The scale subresource fails on a job that has no `workers.replicas`.
    schema.at(spec, "workers")["default"] = {}
    # Its fields can be held fixed only if it is always there.
    schema.at(spec, "storage")["default"] = {}
    for nested, part in schema.objects(message, spec):
        for oneof in nested.oneofs:
            _check_oneof(oneof, part)
        if nested.oneofs:
            _refuse_choices_without_value(nested, part)
        for field in nested.fields.values():
            _check_text(field, schema.at(part, field.name))
    job_rules.add(spec)
    immutable.add(message, spec)
    return spec


def _check_text(field: Field, text: Json) -> None:
    if field.rule.get("format") == "FORMAT_BYTES":
        rule = 'type(self) == int ? self >= 1000000 : !quantity(self).isLessThan(quantity("1M"))'
        require(text, rule, "must be a size of at least 1M, such as 512Mi, 1.5Gi or 20G")
    # `maxLength` counts characters, and only a format keeps each to one byte.
    elif (limit := field.rule.get("max_length")) and "format" not in field.rule:
        rule = f"size(bytes(self)) <= {limit}"
        require(text.get("items", text), rule, f"must be at most {limit} bytes long")


def _count_given(names: Iterable[str]) -> str:
    return " + ".join(f"(has(self.{name}) ? 1 : 0)" for name in names)


def _check_oneof(oneof: Oneof, parent: Json) -> None:
    given = _count_given(oneof.members)
    parent["description"] += f" {_NEEDS_VALUE.capitalize()}."
    if oneof.required:
        require(parent, f"{given} == 1", f"needs {schema.choices(oneof)}; {_NEEDS_VALUE}")
    else:
        require(parent, f"{given} <= 1", f"takes {schema.choices(oneof)}")


def _refuse_choices_without_value(message: Message, parent: Json) -> None:
    """A job file may choose with a bare `cosine:`, which the API server would silently drop.

    It keeps a null that is `nullable`. No rule can read one, but it counts in its parent's size.
    For `kubectl apply`, which drops nulls itself, see operator/reconcile/last_applied.h.
    """
    members = [name for oneof in message.oneofs for name in oneof.members]
    for name in members:
        schema.at(parent, name)["nullable"] = True
    rule = f"size(dyn(self)) == {_count_given(message.fields)}"
    require(parent, rule, f"has {' or '.join(members)} with no value; write {{}} for all defaults")


def _status(message: Message) -> Json:
    status = {"description": message.comment} | schema.of_output(message)
    conditions = schema.at(status, "conditions")
    conditions["x-kubernetes-list-type"] = "map"
    conditions["x-kubernetes-list-map-keys"] = ["type"]
    # A key must be required or have a default.
    schema.at(conditions["items"], "type")["default"] = ""
    return status
