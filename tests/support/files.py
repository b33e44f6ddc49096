"""Rows in each file format, as common tools write them."""

import csv
import io
import json

import pyarrow
from pyarrow import parquet


def as_jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def as_json(rows):
    return json.dumps(rows, indent=1).encode()


def as_csv(rows, nested=json.dumps, **options):
    text = io.StringIO(newline="")
    writer = csv.DictWriter(text, list(rows[0]), **options)
    writer.writeheader()
    writer.writerows({k: nested(v) if isinstance(v, list | dict) else v for k, v in row.items()} for row in rows)
    return text.getvalue().encode()


def as_pandas_csv(rows):
    return as_csv(rows, nested=repr)


def as_parquet(rows, **options):
    file = io.BytesIO()
    parquet.write_table(pyarrow.Table.from_pylist(rows), file, **options)
    return file.getvalue()


FORMATS = [as_jsonl, as_json, as_csv, as_pandas_csv, as_parquet]
