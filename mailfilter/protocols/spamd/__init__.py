"""The spamd server."""
