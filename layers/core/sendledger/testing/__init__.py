"""Local tooling: a throwaway Postgres and provider stand-ins. Deployed functions never import it."""

from importlib.util import find_spec

from sendledger.errors import SendledgerError


def require_local_extra(user: str) -> None:
    if not find_spec("aiohttp"):
        raise SendledgerError(f"{user} needs the `local` extra: install sendledger again as sendledger[local].")
