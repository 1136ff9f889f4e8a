"""The host around the daemon: `setup` configures Postfix and systemd, and `doctor` diagnoses the result."""
