"""Asking a provider about the account, for `doctor` and the drill."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from sendledger.findings import Finding
from sendledger.providers.transport import CallFailed

T = TypeVar("T")


def patiently(ask: Callable[[], T]) -> T:
    """Account endpoints take only a call or two a second. Reading is safe to repeat."""
    for _ in range(3):
        try:
            return ask()
        except CallFailed as failure:
            if failure.status != 429:
                raise
            time.sleep(1.1)
    return ask()


def run(check: str, findings: Iterator[Finding], fix: str) -> list[Finding]:
    """What a check finds. If one of its calls fails, that is the last finding; `fix` is for a call that is refused."""
    found: list[Finding] = []
    try:
        found.extend(findings)
    except CallFailed as failure:
        if failure.reason == "no_credentials" or (failure.status in range(400, 500) and failure.status != 429):
            found.append(Finding(check, "broken", f"The provider refused to say ({failure.reason}).", fix))
        else:
            retry = "Check the provider's URL, its status page and the route from here to it, then try again."
            found.append(Finding(check, "broken", f"The provider could not be asked ({failure.reason}).", retry))
    return found
