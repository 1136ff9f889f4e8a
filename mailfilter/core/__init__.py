"""Configuration, errors, logging and operating system helpers that every layer uses."""
