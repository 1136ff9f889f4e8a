"""The store, written once for SQLite and PostgreSQL."""
