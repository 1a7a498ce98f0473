"""A condition on JSON arrays of strings, for both SQLite and PostgreSQL."""

from typing import Any

from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement


class ContainsAny(FunctionElement[bool]):
    """Takes two arrays as text, and is true if they share an element."""

    inherit_cache = True


@compiles(ContainsAny)
def _compile_contains_any(element: ContainsAny, compiler: SQLCompiler, **options: Any) -> str:
    is_sqlite = compiler.dialect.name == "sqlite"
    table = "json_each({})" if is_sqlite else "json_array_elements_text(({})::json)"
    arrays = [compiler.process(clause, **options) for clause in element.clauses]
    intersection = " INTERSECT ".join(f"SELECT value FROM {table.format(item)}" for item in arrays)
    return f"({arrays[0]} IS NOT NULL AND EXISTS ({intersection}))"
