"""Bytes in: MIME parsing, text extraction, header edits, and readers for mailboxes and tables."""
