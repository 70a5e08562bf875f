"""Reads proto/ into plain values, with names spelt as job files spell them."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from scripts.generate import ROOT
from scripts.generate.text import Json

_FILES = ["proto/job.proto", "proto/job_status.proto"]
_Proto = descriptor_pb2.FieldDescriptorProto


@dataclass(frozen=True)
class Enum:
    comments: dict[str, str]  # By the word that stands for each value.


@dataclass(frozen=True)
class Field:
    name: str
    comment: str
    type: "Message | Enum | str"  # A scalar's name in the proto language, or "struct".
    is_list: bool
    is_map: bool  # From text to `type`.
    default: bool | int | float | str | None
    rule: Json  # What its FieldRule sets, under the proto's names.


@dataclass(frozen=True)
class Oneof:
    members: list[str]
    required: bool


@dataclass(frozen=True)
class Message:
    comment: str
    fields: dict[str, Field]
    oneofs: list[Oneof]

    def child(self, name: str) -> "Message":
        child = self.fields[name].type
        assert isinstance(child, Message), f"{name} is not a message"
        return child


def load(*names: str) -> list[Message]:
    """The messages that have these full names."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "descriptors")
        flags = ["--include_imports", "--include_source_info", f"--descriptor_set_out={out}"]
        subprocess.run(["protoc", "-I.", *flags, *_FILES], cwd=ROOT, check=True)
        reader = _Reader(descriptor_pb2.FileDescriptorSet.FromString(out.read_bytes()))
    return [reader.message(f".{name}") for name in names]


def _prose(comment: str) -> str:
    def camel_case(name: re.Match[str]) -> str:
        return re.sub(r"_(.)", lambda letter: letter[1].upper(), name[0])

    return re.sub(r"\b[a-z][a-z0-9]*(_[a-z0-9]+)+\b", camel_case, " ".join(comment.split()))


def _words(enum: descriptor_pb2.EnumDescriptorProto) -> dict[str, str]:
    """Each value's word, by its name: MODE_SYNC is `sync`."""
    prefix = re.sub(r"(?<=.)([A-Z])", r"_\1", enum.name).upper() + "_"
    return {value.name: value.name.removeprefix(prefix).lower() for value in enum.value}


def _declarations(scope: str, path: tuple[int, ...], parent: Any) -> Iterator[Any]:
    """The full name, source path and descriptor of each message and enum in a file or message."""
    for kind in ("message_type", "nested_type", "enum_type"):
        if field := parent.DESCRIPTOR.fields_by_name.get(kind):
            for index, child in enumerate(getattr(parent, kind)):
                name, child_path = f"{scope}.{child.name}", (*path, field.number, index)
                yield name, child_path, child
                yield from _declarations(name, child_path, child)


class _Reader:
    def __init__(self, files: descriptor_pb2.FileDescriptorSet) -> None:
        self._pool = descriptor_pool.DescriptorPool()
        self._types: dict[str, Any] = {}
        self._comments: dict[str, str] = {}
        for file in files.file:
            self._pool.Add(file)
            comments = {
                tuple(at.path): at.leading_comments for at in file.source_code_info.location
            }
            for name, path, declared in _declarations(f".{file.package}", (), file):
                self._types[name] = declared
                self._comments[name] = _prose(comments.get(path, ""))
                kind = "field" if isinstance(declared, descriptor_pb2.DescriptorProto) else "value"
                number = declared.DESCRIPTOR.fields_by_name[kind].number
                for index, member in enumerate(getattr(declared, kind)):
                    comment = comments.get((*path, number, index), "")
                    self._comments[f"{name}.{member.name}"] = _prose(comment)

    def message(self, name: str) -> Message:
        declared = self._types[name]
        oneofs = [
            Oneof(
                members=[
                    field.json_name
                    for field in declared.field
                    if field.HasField("oneof_index") and field.oneof_index == index
                ],
                required=self._option(oneof.options, "oneof_rule").get("required", False),
            )
            for index, oneof in enumerate(declared.oneof_decl)
        ]
        fields = {field.json_name: self._field(name, field) for field in declared.field}
        return Message(self._comments[name], fields, oneofs)

    def _field(self, message: str, field: _Proto) -> Field:
        is_map = (
            field.type == _Proto.TYPE_MESSAGE and self._types[field.type_name].options.map_entry
        )
        return Field(
            name=field.json_name,
            comment=self._comment(f"{message}.{field.name}"),
            type=self._type(self._types[field.type_name].field[1] if is_map else field),
            is_list=field.label == _Proto.LABEL_REPEATED and not is_map,
            is_map=is_map,
            default=self._default(field),
            rule=self._option(field.options, "rule"),
        )

    def _comment(self, name: str) -> str:
        if not self._comments[name]:
            raise ValueError(f"{name[1:]} needs a comment, which becomes its description")
        return self._comments[name]

    def _type(self, field: _Proto) -> Message | Enum | str:
        name = field.type_name
        if name == ".google.protobuf.Struct":
            return "struct"
        if field.type == _Proto.TYPE_MESSAGE:
            return self.message(name)
        if field.type == _Proto.TYPE_ENUM:
            words = _words(self._types[name])
            return Enum({word: self._comment(f"{name}.{value}") for value, word in words.items()})
        return _Proto.Type.Name(field.type).removeprefix("TYPE_").lower()

    def _default(self, field: _Proto) -> bool | int | float | str | None:
        if not field.HasField("default_value"):
            return None
        text = field.default_value
        match field.type:
            case _Proto.TYPE_ENUM:
                return _words(self._types[field.type_name])[text]
            case _Proto.TYPE_BOOL:
                return text == "true"
            case _Proto.TYPE_DOUBLE:
                return float(text)
            case _Proto.TYPE_STRING:
                return text
            case _:
                return int(text)

    def _option(self, options: Any, name: str) -> Json:
        # Only the options class of our own pool knows our extensions.
        extension: Any = self._pool.FindExtensionByName(f"paceline.pb.{name}")
        known = message_factory.GetMessageClass(extension.containing_type)
        value = known.FromString(options.SerializeToString()).Extensions[extension]
        return json_format.MessageToDict(value, preserving_proto_field_name=True)
