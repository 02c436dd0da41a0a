"""Turns a Parquet file of examples into JSON, so that no model's environment needs pyarrow."""

from pathlib import Path

from workers.dialects import json_text
from workers.replica.examples import MAX_EXAMPLES


def convert_to_json(path: Path) -> None:
    """In place. It becomes one object, whose `columns` keep the types that JSON's values lose."""
    from pyarrow import parquet, types

    table = parquet.read_table(path).unify_dictionaries().combine_chunks()
    table = table.drop_columns([name for name in table.column_names if name.startswith("__index")])
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        kind = column.type
        if types.is_dictionary(kind):
            columns.append({"name": name, "categories": column.chunk(0).dictionary.to_pylist()})
        elif types.is_float32(kind):
            columns.append({"name": name, "dtype": "float32"})
        elif types.is_timestamp(kind):
            columns.append({"name": name, "dtype": "datetime_utc" if kind.tz else "datetime"})
    rows = table.slice(0, MAX_EXAMPLES).to_pylist()
    path.write_bytes(json_text.write({"instances": rows, "columns": columns}))
