"""Converts what a format 1 model file holds into today's layout.

Format 1 files held their baselines and other traces of the training data. On loading, those move into the bundle's
private part: the model still evaluates with them, and saving it again leaves them out.
"""

from __future__ import annotations

from pathlib import PureWindowsPath
from typing import Any

from elman.data.tables import upgrade_schema
from elman.runtime.serialize import Arrays

# By task: prefixes of array names, which gain "private."; and dotted paths of settings, which move under "private".
_PRIVATE_ARRAYS: dict[str, tuple[str, ...]] = {
    "text": ("ngram.",),
    "classify": ("baseline.",),
    "translate": ("partners",),
    "caption": ("baseline.",),
    "forecast": ("ridge",),
    "regress": ("ridge",),
}
_PRIVATE_SETTINGS: dict[str, tuple[str, ...]] = {
    "classify": ("baseline",),
    "tag": ("baseline",),
    "caption": ("baseline",),
    "forecast": ("seen",),
    "regress": ("seen",),
}


def upgrade(task: str, settings: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """The settings, which are changed in place, and the arrays. A part that the file lacks is passed over."""
    if "columns" in settings:
        settings["columns"] = upgrade_schema(settings["columns"])
    private = {}
    for path in _PRIVATE_SETTINGS.get(task, ()):
        *parents, key = path.split(".")
        holder: Any = settings
        for parent in parents:
            holder = holder.get(parent) if isinstance(holder, dict) else None
        if isinstance(holder, dict) and key in holder:
            private[key] = holder.pop(key)
    encoder = settings.get("encoder")
    if task == "caption" and isinstance(encoder, dict) and PureWindowsPath(str(encoder.get("name"))).root:
        private["encoder_folder"] = encoder.pop("name")  # an absolute path, of any system, and no hub name
    if private:
        settings["private"] = private
    prefixes = _PRIVATE_ARRAYS.get(task, ())
    return settings, {
        f"private.{name}" if name.startswith(prefixes) else name: a for name, a in arrays.items()
    }
