"""Thousands of rows in PostgreSQL, as copies of one that the controller made."""

import psycopg


def copy(database: psycopg.Connection, table: str, original: str, count: int, own: str) -> None:
    """`original` is the condition that finds the row. `own` lists the columns that differ, and may use `n`, from 0."""
    database.execute(
        f"INSERT INTO {table} SELECT copy.* FROM {table} one, generate_series(0, {count - 1}) n, "
        f"jsonb_populate_record(one, jsonb_build_object({own})) copy WHERE one.{original}"
    )
