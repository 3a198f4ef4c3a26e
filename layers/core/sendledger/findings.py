"""What a check of a deployment found."""

from typing import Literal

from msgspec import Struct

Level = Literal["ok", "risk", "broken"]


class Finding(Struct, frozen=True):
    check: str
    level: Level
    found: str
    fix: str = ""  # empty when all is well
