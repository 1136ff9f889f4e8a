"""The milter."""
