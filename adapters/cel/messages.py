"""Protobuf messages, the only custom types that the CEL library knows, and the form of its syntax trees."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, struct_pb2

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    "bool": _Field.TYPE_BOOL,
    "string": _Field.TYPE_STRING,
    "bytes": _Field.TYPE_BYTES,
    "int64": _Field.TYPE_INT64,
}

# Fields are `[repeated] type name number`. A message whose name ends in Entry is the entry of a map.
_VALUES = {
    # Equal values have equal messages, which is what makes `==` compare by value.
    "Quantity": "string fraction 1",
    "Semver": "string text 1",
    "DRADevice": "string driver 1, repeated DRADevice.AttributesEntry attributes 2,"
    "repeated DRADevice.CapacityEntry capacity 3, bool allowMultipleAllocations 4",
    "DRADevice.AttributesEntry": "string key 1, .google.protobuf.Struct value 2",
    "DRADevice.CapacityEntry": "string key 1, .google.protobuf.Struct value 2",
}
# The part of the wire format of cel.expr.CheckedExpr that is read here. Other fields pass through unharmed.
_TREE = {
    "Checked": "repeated Checked.TypesEntry types 3, Expr expr 4, Source source 5",
    "Checked.TypesEntry": "int64 key 1, bytes value 2",
    "Source": "repeated Source.OffsetsEntry offsets 4",
    "Source.OffsetsEntry": "int64 key 1, int64 value 2",
    "Expr": "int64 id 2, Constant constant 3, Ident ident 4, Select select 5, Call call 6, List list 7,"
    "Struct struct 8, Loop loop 9",
    "Constant": "int64 number 3, string text 6, bytes data 7",
    "Ident": "string name 1",
    "Select": "Expr operand 1",
    "Call": "Expr target 1, string function 2, repeated Expr args 3",
    "List": "repeated Expr elements 1, repeated int64 optional_places 2",
    "Struct": "string message 1, repeated Pair pairs 2",
    "Pair": "Expr key 3, Expr value 4, int64 optional 5",
    "Loop": "string item 1, Expr range 2, string total 3, Expr start 4, Expr condition 5, Expr step 6,"
    "Expr result 7, string second_item 8",
}


def _describe(package: str, messages: dict[str, str]) -> descriptor_pb2.FileDescriptorProto:
    file = descriptor_pb2.FileDescriptorProto(
        name=f"{package}.proto", package=package, dependency=[struct_pb2.DESCRIPTOR.name]
    )
    for path, fields in messages.items():
        outer, _, name = path.rpartition(".")
        message = (file.message_type[-1].nested_type if outer else file.message_type).add(name=name)
        message.options.map_entry = name.endswith("Entry")
        message.field.extend(_field(*field.split()) for field in fields.split(","))
    return file


def _field(*words: str) -> _Field:
    *repeated, kind, name, number = words
    label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
    if kind in _SCALARS:
        return _Field(name=name, number=int(number), label=label, type=_SCALARS[kind])
    return _Field(name=name, number=int(number), label=label, type=_Field.TYPE_MESSAGE, type_name=kind)


def _class(name: str) -> Any:
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(name))


POOL = descriptor_pool.DescriptorPool()
POOL.AddSerializedFile(struct_pb2.DESCRIPTOR.serialized_pb)
POOL.Add(_describe("kubernetes", _VALUES))
POOL.Add(_describe("tree", _TREE))

Quantity = _class("kubernetes.Quantity")
Semver = _class("kubernetes.Semver")
Checked = _class("tree.Checked")
