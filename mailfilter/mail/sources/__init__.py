"""Stored mail: file formats, mailbox roles, and the rule that turns roles into training labels."""
