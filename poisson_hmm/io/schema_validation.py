"""Validate JSON and settings against type annotations with pydantic, raising `InputError`."""

import json
from collections.abc import Collection
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

lazy from pydantic import TypeAdapter, ValidationError

from poisson_hmm.limits import InputError

_KEY_ERRORS = ("missing", "extra_forbidden", "unexpected_keyword_argument")


def validate_python(value: Any, schema: Any, name: str) -> Any:
    """Return `value` converted to the type `schema`. Error messages call the value `name`."""
    try:
        return _build_adapter(schema).validate_python({name: value})[name]
    except ValidationError as error:
        raise InputError(_format_error(error)) from None


def validate_json(text: str, schema: Any, name: str, optional_fields: Collection[str] = ()) -> Any:
    """Return the JSON `text` parsed as the type `schema`, without type coercion.

    Every dataclass field is required, even one with a default, unless it is in `optional_fields`.
    """
    value = json.loads(text)
    # pydantic rejects lone surrogates, which represent undecodable bytes in a file name.
    document = json.dumps({name: value}, ensure_ascii=False).encode(errors="replace")
    try:
        record = _build_adapter(schema).validate_json(document, strict=True)[name]
    except ValidationError as error:
        raise InputError(_format_error(error)) from None
    _require_fields(record, value, name, optional_fields)
    return record


@cache
def _build_adapter(schema: Any) -> TypeAdapter[dict[str, Any]]:
    """Return a validator of `{name: value}`: pydantic accepts no config for a bare dataclass."""
    return TypeAdapter(dict[str, schema], config={"extra": "forbid", "allow_inf_nan": False})


def _require_fields(record: Any, value: Any, path: str, optional_fields: Collection[str]) -> None:
    """Raise `InputError` if a dataclass in `record` has a field that the JSON `value` omits."""
    if isinstance(record, tuple):
        for index, pair in enumerate(zip(record, value, strict=True)):
            _require_fields(*pair, f"{path}.{index}", optional_fields)
    elif is_dataclass(record) or isinstance(record, dict):
        # `vars` would also list the cached properties that a constructor has evaluated.
        items = (
            record
            if isinstance(record, dict)
            else {field.name: getattr(record, field.name) for field in fields(record)}
        )
        for key, item in items.items():
            if key in value:
                _require_fields(item, value[key], f"{path}.{key}", optional_fields)
            elif is_dataclass(record) and key not in optional_fields:
                raise InputError(f"`{path}.{key}` is missing.")


def _format_error(error: ValidationError) -> str:
    """Return a message with the path and value of one failure in `error`."""
    # The non-matching members of a union report key errors, so other errors take precedence.
    failure = min(error.errors(), key=lambda failure: failure["type"] in _KEY_ERRORS)
    path, value = ".".join(map(str, failure["loc"])), f"{failure['input']!r:.60}"
    match failure["type"]:
        case "value_error":
            return str(failure["ctx"]["error"])
        case "missing":
            return f"`{path}` is missing."
        case "extra_forbidden" | "unexpected_keyword_argument":
            return f"`{path}` is {value}, but there is no such field."
        case "literal_error" if path.endswith(".[key]"):
            table, expected = ".".join(map(str, failure["loc"][:-2])), failure["ctx"]["expected"]
            return f"`{table}` has the unknown key {value}; expected {expected}."
        case "dict_type":
            return f"`{path}` is {value}; expected a table of keys and values."
    return f"`{path}` is {value}; {failure['msg'].replace('Input', 'it', 1)}."
