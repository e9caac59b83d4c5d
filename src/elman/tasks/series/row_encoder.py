from typing import Any


def by_name(row: Any, names: list[str]) -> dict[str, Any]:
    """The cells that a mapping has of these columns. As in a table, a name may be in any case."""
    found = {name: row[name] for name in names if name in row}
    if len(found) == len(names):
        return found
    alike = {str(key).strip().casefold(): cell for key, cell in dict(row).items() if key not in found}
    found = {name: alike[name.casefold()] for name in names if name.casefold() in alike} | found
    return {name: found[name] for name in names if name in found}
