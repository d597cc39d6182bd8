"""Key paths of JSON documents and JSON Schemas, as lines of the snapshot."""

_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}


def key_lines(name, documents, choices=(), maps=()):
    """Return a line for each type of each key, and one for each of its values if `choices` names it.

    The keys inside `maps` are data, so they are written as `*`. A key that was never more than null or
    empty has a line that says so, since it may hide others.
    """
    lines, seen, filled = set(), set(), set()

    def visit(path, key, value):
        seen.add(path)
        if value is None:
            return
        lines.add(f"{name} {path}: {_TYPES[type(value)]}")
        if value not in ([], {}):
            filled.add(path)
        if isinstance(value, dict):
            for inner, item in value.items():
                visit(f"{path}.{'*' if key in maps else inner}", inner, item)
        elif isinstance(value, list):
            for item in value:
                visit(f"{path}[]", key, item)
        elif key in choices:
            lines.add(f"{name} {path} = {value}")

    for document in documents:
        visit("$", "", document)
    return lines | {f"{name} {path} was only seen empty" for path in seen - filled}


def schema_lines(root, schema=None, path="$"):
    """Yield each key of a JSON Schema with its types and choices, and whether it is required."""
    schema = root if schema is None else schema
    if not isinstance(schema, dict):
        return
    if reference := schema.get("$ref"):
        target = root
        for part in reference.split("/")[1:]:
            target = target[part]
        yield from schema_lines(root, target, path)
    for keyword in "anyOf", "oneOf", "allOf":
        for alternative in schema.get(keyword, ()):
            yield from schema_lines(root, alternative, path)
    types = schema.get("type", [])
    yield from (f"{path}: {it}" for it in ([types] if isinstance(types, str) else types))
    yield from (f"{path} = {it}" for it in schema.get("enum", [schema["const"]] if "const" in schema else []))
    yield from (f"{path}.{key} is required" for key in schema.get("required", ()))
    for key, inner in schema.get("properties", {}).items():
        yield from list(schema_lines(root, inner, f"{path}.{key}")) or [f"{path}.{key}: any"]
    yield from schema_lines(root, schema.get("items", False), f"{path}[]")
    yield from schema_lines(root, schema.get("additionalProperties", False), f"{path}.*")
