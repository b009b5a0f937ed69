"""What OpenAI and Anthropic demand of a JSON Schema. Each check returns the objection in words, or `None`."""

import re

_ONE_SCHEMA = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
_LIST_OF_SCHEMAS = ("anyOf", "oneOf", "allOf", "prefixItems")
_DEFINITIONS = ("$defs", "definitions")
_SAYS_THE_TYPE = {"type", "$ref", "anyOf", "allOf", "enum", "const"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_LOOKAROUND = re.compile(r"(?<!\\)\(\?<?[=!]")

_NOT_IN_OPENAI_STRICT = {
    *("oneOf", "patternProperties", "unevaluatedProperties", "propertyNames", "minProperties", "maxProperties"),
    *("unevaluatedItems", "contains", "minContains", "maxContains", "uniqueItems"),
}
_NOT_IN_CLAUDE_STRICT = _NOT_IN_OPENAI_STRICT | {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "maxItems", "prefixItems", "not"),
}
_OPENAI_MOST_DEPTH = 10
_OPENAI_MOST_PROPERTIES = 5000


def walk(schema, path=()):
    """The schema and every schema inside it, each with its path. References are not followed."""
    if not isinstance(schema, dict):
        return
    yield path, schema
    for keyword in _ONE_SCHEMA:
        yield from walk(schema.get(keyword), (*path, keyword))
    for keyword in _LIST_OF_SCHEMAS:
        for index, member in enumerate(schema.get(keyword, ())):
            yield from walk(member, (*path, keyword, str(index)))
    for keyword in ("properties", "patternProperties", *_DEFINITIONS):
        for name, member in schema.get(keyword, {}).items():
            yield from walk(member, (*path, keyword, name))


def has_type(node, name):
    kind = node.get("type")
    return kind == name or (isinstance(kind, list) and name in kind)


def dangling_reference(schema):
    for _, node in walk(schema):
        if node.get("$ref", "").startswith("#") and resolve(schema, node["$ref"]) is None:
            return f"reference to component '{node['$ref']}' which was not found in the schema."
    return None


def resolve(schema, reference):
    target = schema
    for step in reference.split("/")[1:]:
        if isinstance(target, list):
            target = dict(zip(map(str, range(len(target))), target, strict=True))
        if step not in target:
            return None
        target = target[step]
    return target


def openai_root(schema):
    if schema.get("type") != "object" or schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"}:
        return "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level."
    return None


def openai_arrays(schema):
    for path, node in walk(schema):
        if has_type(node, "array") and "items" not in node:
            return f"In context={path}, array schema missing items."
    return None


def openai_strict(schema):
    if problem := openai_root(schema) or openai_arrays(schema) or dangling_reference(schema):
        return problem
    properties = 0
    for path, node in walk(schema):
        if problem := _openai_strict_node(node):
            return f"In context={path}, {problem}"
        if "properties" in node and path.count("properties") >= _OPENAI_MOST_DEPTH:
            return f"the levels of nesting exceed the limit of {_OPENAI_MOST_DEPTH}."
        properties += len(node.get("properties", ()))
    if properties > _OPENAI_MOST_PROPERTIES:
        return f"{properties} parameters exceeds the limit of {_OPENAI_MOST_PROPERTIES}."
    return None


def _openai_strict_node(node):
    if refused := sorted(node.keys() & _NOT_IN_OPENAI_STRICT):
        return f"'{refused[0]}' is not permitted."
    if not node.keys() & _SAYS_THE_TYPE:
        return "schema must have a 'type' key."
    if "$ref" in node and len(node) > 1:
        return f"$ref cannot have keywords {sorted(node.keys() - {'$ref'})}."
    if not re.fullmatch(r"#(/(\$defs|definitions)/[^/]+)?", node.get("$ref", "#")):
        return "reference can only point to definitions defined at the top level of the schema."
    if "format" in node and node["format"] not in _FORMATS:
        return f"'{node['format']}' is not a valid format."
    if _LOOKAROUND.search(node.get("pattern", "")):
        return "regex lookaround is not supported."
    if has_type(node, "object") and node.get("additionalProperties") is not False:
        return "'additionalProperties' is required to be supplied and to be false."
    if set(node.get("required", ())) != set(node.get("properties", ())):
        return "'required' is required to be supplied and to be an array including every key in properties."
    return None


def claude_root(schema):
    if schema.keys() & {"oneOf", "allOf", "anyOf"}:
        return "input_schema does not support oneOf, allOf, or anyOf at the top level"
    return None


def claude_property_names(schema):
    pattern = "^[a-zA-Z0-9_.-]{1,64}$"
    if not all(re.match(pattern, name) for name in schema.get("properties", ())):
        return f"Property keys should match pattern '{pattern}'"
    return None


def claude_strict(schema):
    for _, node in walk(schema):
        if refused := sorted(node.keys() & _NOT_IN_CLAUDE_STRICT):
            return f"property '{refused[0]}' is not supported"
        if not node.keys() & _SAYS_THE_TYPE:
            return "Schema must have a type"
        if node.get("minItems", 0) > 1:
            return "For 'array' type, 'minItems' values other than 0 or 1 are not supported"
        if "format" in node and node["format"] not in {*_FORMATS, "uri"}:
            return f"For 'string' type, format '{node['format']}' is not supported"
        if _LOOKAROUND.search(node.get("pattern", "")):
            return "Lookahead and lookbehind are not supported in a pattern"
        if has_type(node, "object") and node.get("additionalProperties") is not False:
            return "For 'object' type, 'additionalProperties' must be explicitly set to false"
    return dangling_reference(schema)


def has_recursive_definition(schema):
    def leads_back(node, trail):
        for _, inner in walk(node):
            reference = inner.get("$ref", "#")
            if reference in trail:
                return True
            if reference != "#" and leads_back(resolve(schema, reference), {*trail, reference}):
                return True
        return False

    return leads_back(schema, set())


def inline_properties(schema):
    """Each property outside the definitions, with whether it is required. Anthropic counts only these."""
    for path, node in walk(schema):
        if path and path[0] in _DEFINITIONS:
            continue
        for name, member in node.get("properties", {}).items():
            yield member, name in node.get("required", ())
