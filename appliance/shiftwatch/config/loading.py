"""Loads the YAML file with every scalar as a string, and reports errors by line number.

Errors quote only schema keys and section names. Any other text may be part of a password.
"""

import difflib
import re
import typing
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from shiftwatch.config.base import normalize_name
from shiftwatch.config.schema import Config
from shiftwatch.core.errors import UserError

MAX_FILE_BYTES = 256_000
MAX_DEPTH = 12
MAX_NODE_COUNT = 200_000
"""Counted with aliases expanded."""
_MERGE_KEY = "<<"
_PLAIN_NAME = re.compile(r"[\w .-]+")

type Location = tuple[str | int, ...]


class _DocumentError(Exception):
    def __init__(self, mark: typing.Any, message: str) -> None:
        super().__init__(f"line {mark.line + 1}: {message}")


class _Document:
    """Keeps scalars as strings. YAML's own typing would read 012345 as 5349 and `no` as false."""

    def __init__(self, content: bytes) -> None:
        self.line_numbers: dict[Location, int] = {}
        self._node_count = 0
        _validate_events(content)
        root = yaml.compose(content, yaml.BaseLoader)
        self.data = self._convert_node(root, ()) if root else {}

    def _convert_node(self, node: yaml.Node, location: Location) -> object:
        self._node_count += 1
        if len(location) > MAX_DEPTH or self._node_count > MAX_NODE_COUNT:
            raise _DocumentError(node.start_mark, "its aliases expand to too many values")
        self.line_numbers.setdefault(location, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [
                self._convert_node(item, (*location, index))
                for index, item in enumerate(node.value)
            ]
        if isinstance(node, yaml.MappingNode):
            return dict(self._convert_entries(node, location))
        return node.value

    def _convert_entries(
        self, node: yaml.MappingNode, location: Location
    ) -> Iterator[tuple[str, object]]:
        key_lines: dict[str, int] = {}
        valid_keys = _list_valid_keys(location)
        # Merged entries come first, so that the mapping's own entries override them.
        for key_node, value_node in sorted(node.value, key=lambda n: n[0].value != _MERGE_KEY):
            key = _convert_key(key_node)
            mark = key_node.start_mark
            if key in key_lines:
                subject = f"'{key}'" if key in valid_keys else "this key"
                raise _DocumentError(mark, f"{subject} was already given on line {key_lines[key]}")
            key_lines[key] = self.line_numbers[*location, key] = mark.line + 1
            is_empty = value_node.value == "" and not value_node.style
            if key == _MERGE_KEY and isinstance(value_node, yaml.MappingNode):
                merged = self._convert_node(value_node, (*location, key))
                yield from typing.cast(dict[str, object], merged).items()
            elif is_empty and key == "password":
                raise _DocumentError(mark, "the password is empty; if it has a #, quote it")
            elif not is_empty or key not in valid_keys:  # An empty setting keeps its default.
                yield key, self._convert_node(value_node, (*location, key))


def _validate_events(content: bytes) -> None:
    depth = 0
    for event in yaml.parse(content, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            raise _DocumentError(event.start_mark, f"it is nested over {MAX_DEPTH} levels deep")
        # Unquoted, `!x` is a tag and `&x` an anchor, which would silently truncate a password.
        if isinstance(event, yaml.ScalarEvent) and (
            event.tag or (event.anchor and not event.value)
        ):
            raise _DocumentError(
                event.start_mark, "put quotes around a value that starts with ! or &"
            )


def _convert_key(node: yaml.Node) -> str:
    try:
        return normalize_name(node.value if isinstance(node, yaml.ScalarNode) else "")
    except ValueError as error:
        raise _DocumentError(node.start_mark, str(error)) from None


def _find_models(annotation: object) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in typing.get_args(annotation) for model in _find_models(argument)]


def _list_valid_keys(location: Location) -> list[str]:
    """Returns the schema's keys at `location`; none where users choose the keys."""
    section: type[BaseModel] = Config
    parts = (part for part in location if part != _MERGE_KEY)
    with suppress(LookupError):
        for part in parts:
            annotation = section.model_fields[str(part)].annotation
            is_collection = typing.get_origin(annotation) in (dict, tuple, list)
            if is_collection and next(parts, None) is None:  # Skips the item's name or index.
                return []
            section = _find_models(annotation)[0]
        return list(section.model_fields)
    return []


def _format_location(error: ErrorDetails) -> str:
    """Keeps schema keys, and plain names that have a section of their own below them."""
    location = error["loc"]
    labels = []
    for index, part in enumerate(location):
        if isinstance(part, str):
            has_section = index < len(location) - 1 or error["type"] == "value_error"
            is_section_name = has_section and _PLAIN_NAME.fullmatch(part)
            if is_section_name or part in _list_valid_keys(location[:index]):
                labels.append(part)
    return " > ".join(labels)


def _describe_unknown_key(location: Location) -> str:
    valid_keys = _list_valid_keys(location[:-1])
    # In `password=x` and `password:x`, YAML reads the value as part of the key.
    key, *value = re.split(r"[:=]", str(location[-1]), maxsplit=1)
    matches = difflib.get_close_matches(key.lower(), valid_keys, n=1, cutoff=0.5)
    if matches:
        suggestion = f"{matches[0]}: VALUE" if value else matches[0]
        return f"this key is not a setting. Did you mean '{suggestion}'?"
    return (
        "this key is not a setting. Quote any value that contains a comma. "
        f"The settings are: {', '.join(valid_keys)}"
    )


def _describe_error(error: ErrorDetails, line_numbers: dict[Location, int]) -> str:
    location = error["loc"]
    ancestor = location
    while ancestor and ancestor not in line_numbers:
        ancestor = ancestor[:-1]
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        message = _describe_unknown_key(location)
    elif error["type"] == "missing" and isinstance(location[-1], str):
        message = f"'{location[-1]}' is missing"
    elif error["type"] in ("model_type", "dict_type"):
        message = "this needs indented 'name: value' lines, with a space after each colon"
    elif {"ignore", "privacy"} & set(location[2:]):
        message += ". Give a list of polygons, such as [[[0, 0], [0.5, 0], [0.5, 1]]]"
    elif location[2:3] in (("zones",), ("lines",)) and error["type"] != "value_error":
        corners = "[0, 0], [1, 0], [1, 1]" if location[2] == "zones" else "[0.5, 0], [0.5, 1]"
        message = f"give points as [x, y], from 0 to 1, such as [{corners}]"
    parts = (f"line {line_numbers.get(ancestor, 1)}", _format_location(error), message)
    return ": ".join(filter(None, parts))


def _suggest_syntax_remedy(error: yaml.MarkedYAMLError, content: bytes) -> str:
    if "\\t" in (error.problem or ""):
        return "Indent with spaces, not tabs"
    if content.lstrip().startswith(b"```"):
        return "Remove the ``` lines"
    if "\N{NO-BREAK SPACE}".encode() in content:
        return "Replace the no-break spaces in the file with plain spaces"
    return "Check its indentation and quotes"


def _read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read the configuration {path}: {error.strerror}") from None
    if not content.strip():  # An editor may have truncated the file and not yet written it.
        raise UserError(f"{path} is empty. docs/configuration.md has an example")
    if len(content) > MAX_FILE_BYTES:
        raise UserError(f"{path} is over the configuration's limit of {MAX_FILE_BYTES // 1000} kB")
    return content


def load_config(path: Path | None) -> Config:
    """Returns the defaults if `path` is None. Raises UserError."""
    if path is None:
        return Config()
    content = _read_file(path)
    try:
        document = _Document(content)
        config = Config.model_validate(document.data)
    except _DocumentError as error:
        raise UserError(f"{path}, {error}") from None
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message quotes the line, which may contain a password.
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        remedy = _suggest_syntax_remedy(error, content)
        raise UserError(f"{path}, line {line_number}: this is not valid YAML. {remedy}") from None
    except ValidationError as error:
        # A misspelt key is also reported as a missing one. Report the misspelling.
        first_error = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise UserError(f"{path}, {_describe_error(first_error, document.line_numbers)}") from None
    except yaml.YAMLError, ValueError:
        raise UserError(f"{path} is not plain text. Save it as UTF-8") from None
    return config.map_bundle_directories(lambda directory: directory and path.parent / directory)
