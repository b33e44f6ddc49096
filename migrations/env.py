"""Runs on the connection that `d2po_store.schema.migrate` hands over."""

from alembic import context

from d2po_store.tables import Table

context.configure(
    connection=context.config.attributes["connection"], target_metadata=Table.metadata, render_as_batch=True
)
with context.begin_transaction():
    context.run_migrations()
