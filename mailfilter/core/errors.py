"""Errors that a user can correct. The command line prints each as one line, with a sysexits.h status."""


class MailfilterError(Exception):
    exit_status = 1


class InputError(MailfilterError):
    exit_status = 65


class ModelError(MailfilterError):
    exit_status = 65


class UnavailableError(MailfilterError):
    """The store or the daemon cannot be reached now; trying again may work."""

    exit_status = 75


class RefusedError(MailfilterError):
    exit_status = 77


class ConfigError(MailfilterError):
    exit_status = 78
