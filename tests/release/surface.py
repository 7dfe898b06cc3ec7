"""Prints, as JSON, what programs can rely on in the `remul` that it imports.

`surface.py protocol` gives messages, fields, enum values and methods. `surface.py python` gives the
public names, with their parameters. Each is a flat mapping, so that additions change no entry.
"""

import importlib
import inspect
import json
import pkgutil
import sys

from google.protobuf import descriptor_pb2

import remul
import remul.v1


def enum_entries(scope, enums):
    for enum in enums:
        for value in enum.value:
            yield f"{scope}.{enum.name}.{value.name}", value.number


def message_entries(scope, messages):
    for message in messages:
        name = f"{scope}.{message.name}"
        yield name, "message"
        for field in message.field:
            in_oneof = field.HasField("oneof_index")
            oneof = message.oneof_decl[field.oneof_index].name if in_oneof else None
            facts = field.number, field.label, field.type, field.type_name, oneof
            yield f"{name}.{field.name}", (*facts, str(field.options))
        yield from message_entries(name, message.nested_type)
        yield from enum_entries(name, message.enum_type)


def file_entries(file):
    yield from message_entries(file.package, file.message_type)
    yield from enum_entries(file.package, file.enum_type)
    for service in file.service:
        for method in service.method:
            streams = method.client_streaming, method.server_streaming
            name = f"{file.package}.{service.name}.{method.name}"
            yield name, (method.input_type, method.output_type, *streams)


def protocol():
    for module in pkgutil.iter_modules(remul.v1.__path__, "remul.v1."):
        serialized = importlib.import_module(module.name).DESCRIPTOR.serialized_pb
        yield from file_entries(descriptor_pb2.FileDescriptorProto.FromString(serialized))


def function_entries(name, function):
    """A parameter that must be given counts for the function, since a new one breaks callers."""
    parameters = [*inspect.signature(function).parameters.values()]
    named = [
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    yield name, [each.name for each in named if each.default is each.empty]
    for place, each in enumerate(parameters):
        if each.kind <= each.VAR_POSITIONAL:
            yield f"{name}({place})", each.kind is each.VAR_POSITIONAL
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            yield f"{name}({each.name}=)", True
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            yield f"{name}({place} is)", each.name


def python():
    exported = {f"remul.{name}": getattr(remul, name) for name in remul.__all__}
    exported |= {f"remul.aio.{name}": getattr(remul.aio, name) for name in ("connect", "Client")}
    for name, thing in exported.items():
        yield f"{name} exists", True
        if inspect.isfunction(thing):
            yield from function_entries(name, thing)
        elif inspect.isclass(thing):
            for base in thing.__mro__:
                if issubclass(base, Exception):
                    yield f"{name} is a {base.__name__}", True
            for attribute, member in inspect.getmembers(thing):
                if not attribute.startswith("_"):
                    yield f"{name}.{attribute} exists", True
                    if inspect.isfunction(member):
                        yield from function_entries(f"{name}.{attribute}", member)


if __name__ == "__main__":
    json.dump(dict({"protocol": protocol, "python": python}[sys.argv[1]]()), sys.stdout)
