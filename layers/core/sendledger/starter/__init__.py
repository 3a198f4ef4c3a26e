"""The templates that credential links use until the app pushes its own."""

from pathlib import Path

import msgspec

from sendledger.content import folder

TEMPLATES = Path(__file__).parent / "templates"


def as_json() -> str:
    """For `push_templates`, under names that the app's own templates do not replace."""
    return msgspec.json.encode(
        {f"sendledger.{name}": source for name, source in folder.load(TEMPLATES).items()}
    ).decode()
