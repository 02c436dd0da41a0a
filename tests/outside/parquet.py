"""`python parquet.py LINES PARQUET` writes a Parquet file. With Parquet files alone, it writes each
one's rows beside it as JSON Lines."""

import json
import sys
from pathlib import Path

import pyarrow
from pyarrow import parquet

paths = list(map(Path, sys.argv[1:]))
if paths[0].suffix != ".parquet":
    rows = list(map(json.loads, paths[0].read_bytes().splitlines()))
    table = {name: [row[name] for row in rows] for name in rows[0]}
    if "coded" in table:
        table["coded"] = pyarrow.array(table["coded"]).dictionary_encode()
    parquet.write_table(pyarrow.table(table), paths[1], row_group_size=len(rows) * 9 // 10)
else:
    for path in paths:
        lines = map(json.dumps, parquet.read_table(path).to_pylist())
        path.with_suffix(".rows").write_text("\n".join(lines))
