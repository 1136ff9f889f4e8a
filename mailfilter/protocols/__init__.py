"""The servers that mail and commands arrive through."""
