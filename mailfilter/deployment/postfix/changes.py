"""Reversible changes to PostfixSettings, and the postconf arguments that write them."""

from enum import StrEnum

import msgspec

from mailfilter.deployment.postfix.settings import PostfixSettings, Service
from mailfilter.deployment.postfix.syntax import split_list


class ChangeKind(StrEnum):
    MAIN = "main"  # the key is a parameter of main.cf
    OPTION = "option"  # NAME/TYPE/PARAMETER
    SERVICE = "service"  # NAME/TYPE


class Change(msgspec.Struct, frozen=True):
    """The field names are those of setup.json."""

    kind: ChangeKind
    key: str
    value: str
    before: str | None = None  # None if it was not set
    added: str = ""  # in a list: the item that was appended
    removed: tuple[str, ...] = ()  # and those that were deleted


def apply_change(settings: PostfixSettings, change: Change) -> None:
    _assign_value(settings, change, change.value)


def revert_changes(settings: PostfixSettings, changes: list[Change]) -> None:
    """Keeps what the operator has edited since."""
    for change in reversed(changes):
        if change.kind is ChangeKind.SERVICE:
            _assign_value(settings, change, change.before)
            continue
        parameters, name = _locate_parameter(settings, change)
        current = parameters.get(name)
        if current == change.value:
            _assign_value(settings, change, change.before)
        elif current is not None and (change.added or change.removed):
            items = [item for item in split_list(current) if item != change.added]
            items += [item for item in change.removed if item not in items]
            if items != split_list(current):
                _assign_value(settings, change, ",".join(items))


def _assign_value(settings: PostfixSettings, change: Change, value: str | None) -> None:
    if change.kind is not ChangeKind.SERVICE:
        parameters, name = _locate_parameter(settings, change)
        if value is None:
            parameters.pop(name, None)
        else:
            parameters[name] = value
    elif value is None:
        settings.services.pop(change.key, None)
    else:
        settings.services[change.key] = Service.parse_entry(value)


def _locate_parameter(settings: PostfixSettings, change: Change) -> tuple[dict[str, str], str]:
    if change.kind is ChangeKind.MAIN:
        return settings.main, change.key
    service_name, _, name = change.key.rpartition("/")
    service = settings.services.get(service_name)
    return service.options if service else {}, name


def build_postconf_arguments(current: PostfixSettings, target: PostfixSettings) -> list[list[str]]:
    """One list of arguments for each postconf run that is needed to turn `current` into `target`."""
    runs = [["-MX", name] for name in current.services if name not in target.services]
    for name, service in target.services.items():
        existing = current.services.get(name)
        if service == existing:
            continue
        if not existing or (existing.columns, existing.command) != (service.columns, service.command):
            runs.append(["-M", f"{name}={service.format_entry()}"])
        elif any(" " in value and existing.options.get(key) != value for key, value in service.options.items()):
            runs.append(["-F", f"{name}/command={service.format_command()}"])  # -P refuses whitespace
        else:
            runs += _compare_parameters(existing.options, service.options, f"{name}/", "-P", "-PX")
    # main.cf comes last, because each Postfix program waits for a second after that file was modified.
    return runs + _compare_parameters(current.main, target.main, "", "-e", "-X")


def _compare_parameters(
    current: dict[str, str], target: dict[str, str], prefix: str, set_flag: str, delete_flag: str
) -> list[list[str]]:
    deletions = [prefix + name for name in current if name not in target]
    assignments = [f"{prefix}{name}={value}" for name, value in target.items() if current.get(name) != value]
    return [[flag, *words] for flag, words in ((delete_flag, deletions), (set_flag, assignments)) if words]
