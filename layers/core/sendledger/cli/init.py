"""The command that starts a project: templates and development settings."""

import os
from pathlib import Path

import click

from sendledger.cli.common import json_option, report

_ENV = Path(".env")
_HEADING = """
# sendledger's development settings. Keep this file out of version control.
# `sendledger dev` runs the Postgres of a sendledger_dev URL itself. To use your own, put its URL here instead.
"""


@click.command(epilog="Example: sendledger init")
@click.option("--settings", "only_settings", is_flag=True, help="Write nothing; print the settings that .env lacks.")
@click.option(
    "--templates",
    type=click.Path(path_type=Path),
    envvar="SENDLEDGER_TEMPLATES",
    metavar="DIR",
    help="Where they go: templates, or mail_templates if that holds other files.",
)
@json_option
def init(only_settings: bool, templates: Path | None, as_json: bool) -> None:
    """Write starter templates and a .env with new secrets, here. Never overwrites."""
    try:
        templates = templates or _free_folder()
        missing = _missing_settings(templates)
        if only_settings:
            report(as_json, missing, _as_text(missing))
            return
        written, kept = _write_templates(templates)
        is_new = _write_private(_ENV, _as_text(missing).lstrip() + "\n")
        (written if is_new else kept).append(str(_ENV))
        if is_new and _ignore_in_git():
            written.append(".gitignore")
    except OSError as error:
        raise click.ClickException(f"Cannot write {error.filename}: {error.strerror}.") from None

    lines = [f"wrote  {path}" for path in written] + [f"kept   {path}" for path in kept] + [""]
    lacking = [] if is_new else list(missing)
    if lacking:
        lines.append(f".env lacks {', '.join(lacking)}. Add them with: sendledger init --settings >> .env")
    report(as_json, {"written": written, "kept": kept, "lacking": lacking}, "\n".join([*lines, "Next: sendledger dev"]))


def _free_folder() -> Path:
    """Web frameworks keep their pages in `templates` too."""
    usual = Path("templates")
    return usual if any(usual.glob("*/template.toml")) or not any(usual.glob("[!.]*")) else Path("mail_templates")


def _missing_settings(templates: Path) -> dict[str, str]:
    import secrets

    from dotenv import dotenv_values

    from sendledger.testing.dev import new_database_url

    wanted = {
        "SENDLEDGER_ENV": "development",
        "SENDLEDGER_DATABASE_URL": new_database_url(),
        "SENDLEDGER_FROM": "Your App <mail@example.com>",
        "SENDLEDGER_PUBLIC_URL": "http://127.0.0.1:8025",
        "SENDLEDGER_TEMPLATES": str(templates),
        "SENDLEDGER_UNSUBSCRIBE_SECRET": secrets.token_hex(32),
        "SENDLEDGER_CREDENTIAL_SECRET": secrets.token_hex(32),
    }
    present = dotenv_values(_ENV, encoding="utf-8-sig")
    return {name: value for name, value in wanted.items() if not present.get(name)}


def _as_text(settings: dict[str, str]) -> str:
    """Lines that a shell can source too."""
    import shlex

    return _HEADING + "\n".join(f"{name}={shlex.quote(value)}" for name, value in settings.items()) if settings else ""


def _write_templates(target: Path) -> tuple[list[str], list[str]]:
    """A template that exists is left whole: a starter's HTML beside someone's own text would say something else."""
    import shutil

    from sendledger import starter

    written: list[str] = []
    kept: list[str] = []
    target.mkdir(parents=True, exist_ok=True)
    for source in sorted([*(starter.TEMPLATES.parent / "examples").iterdir(), *starter.TEMPLATES.iterdir()]):
        path = target / source.name
        if os.path.lexists(path):
            kept.append(str(path))
            continue
        if source.is_dir():
            path.mkdir()
            for file in source.iterdir():
                shutil.copyfile(file, path / file.name)
        else:
            shutil.copyfile(source, path)
        written.append(str(path))
    return written, kept


def _write_private(path: Path, content: str) -> bool:
    """False if the file exists."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        return False
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(content)
    return True


def _ignore_in_git() -> bool:
    """Adds .env to .gitignore, unless it is there."""
    with Path(".gitignore").open("ab+") as file:
        file.seek(0)
        listed = file.read()
        if {b".env", b"/.env", b".env*"} & set(listed.split()):
            return False
        file.write(b".env\n" if listed.endswith(b"\n") or not listed else b"\n.env\n")
    return True


commands = [init]
