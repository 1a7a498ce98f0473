"""The base model and the field types that all configuration sections share."""

import re
import unicodedata
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, ConfigDict

from shiftwatch.core.redaction import register_secret

MAX_NAME_LENGTH = 200
_SIZE_WITH_UNIT = re.compile(r"\s*[\d.]+\s*[KMGT]i?B\s*", re.IGNORECASE)


class ConfigSection(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True
    )


def normalize_name(name: str) -> str:
    """Returns `name` stripped and in Unicode NFC. Raises ValueError if it is not printable."""
    name = unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ").strip()
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise ValueError(f"a name needs 1 to {MAX_NAME_LENGTH} printable characters")
    return name


def expand_home(path: Path) -> Path:
    """Expands a leading `~` or `~user`. Raises ValueError if there is no such home directory."""
    if "\0" in str(path):
        raise ValueError("a path cannot contain a NUL character")
    try:
        return path.expanduser()
    except RuntimeError:
        raise ValueError(
            "the path starts with ~, but that user has no home directory. Give an absolute path"
        ) from None


def _validate_absolute_path(path: Path) -> Path:
    if not path.is_absolute():
        raise ValueError("give an absolute path, starting with /")
    return path


def _register_secret_value(value: str) -> str:
    register_secret(value)
    return value


def _validate_size_unit(value: object) -> object:
    if isinstance(value, str) and not _SIZE_WITH_UNIT.fullmatch(value):
        raise ValueError("give a size with its unit, such as 500 MB or 1.5 GB")
    return value


def _wrap_string_in_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


Name = Annotated[str, AfterValidator(normalize_name)]
Secret = Annotated[str, AfterValidator(_register_secret_value)]
Size = Annotated[ByteSize, BeforeValidator(_validate_size_unit)]
ExpandedPath = Annotated[Path, AfterValidator(expand_home)]
AbsolutePath = Annotated[ExpandedPath, AfterValidator(_validate_absolute_path)]
OneOrMany = BeforeValidator(_wrap_string_in_list)
