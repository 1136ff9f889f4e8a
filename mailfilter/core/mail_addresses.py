"""The form in which mail addresses are compared."""

from mailfilter.core.domains import normalize_domain


def normalize_address(address: str) -> str:
    """Lower case, with an unquoted local part and the domain as `normalize_domain` returns it."""
    local_part, separator, domain = address.rpartition("@")
    if not separator:
        return address.lower()
    return f"{local_part.strip('"').lower()}@{normalize_domain(domain)}"
