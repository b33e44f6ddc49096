"""Alembic migrations. `d2po migrate` runs them."""
