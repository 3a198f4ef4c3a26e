"""What people would use instead, each installed from its registry into an environment of its own.

A peer is a script here that reads DATABASE_URL, POSTMARK_URL and POSTMARK_TOKEN. `load FILE` creates its tables, queues
the file's messages in bulk and prints the seconds that the queueing took; `work` sends until it is stopped.
"""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psycopg

from tests.bench import workload
from tests.bench.processes import Process
from tests.bench.report import BUILD, ROOT
from tests.bench.rig import come_to_rest

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Peer:
    name: str
    script: str
    packages: tuple[str, ...]
    unfinished: str
    about: str

    @property
    def home(self):
        return BUILD / self.name

    def install(self):
        stamp, wanted = self.home / "installed", " ".join(self.packages)
        if not stamp.exists() or stamp.read_text() != wanted:
            print(f"Installing {wanted}", file=sys.stderr)
            self.home.mkdir(parents=True, exist_ok=True)
            for command in self.installers():
                subprocess.run(command, check=True, capture_output=True)
            stamp.write_text(wanted)

    def installers(self):
        uv = shutil.which("uv") or ROOT / ".build/uv/bin/uv"
        yield [uv, "venv", "--allow-existing", "--python", sys.executable, self.home]
        yield [uv, "pip", "install", "--compile-bytecode", "--python", self.interpreter(), *self.packages]

    def interpreter(self):
        return self.home / "bin/python"

    def process(self, url, provider_environ, *arguments):
        environ = os.environ | {
            "DATABASE_URL": url,
            "POSTMARK_URL": provider_environ.get("SENDLEDGER_POSTMARK_URL", ""),
            "POSTMARK_TOKEN": provider_environ.get("SENDLEDGER_POSTMARK_TOKEN", ""),
            "NODE_COMPILE_CACHE": str(self.home / "compiled"),
            "NODE_PATH": str(self.home / "node_modules"),
        }
        return Process([self.interpreter(), _HERE / self.script, *arguments], environ)

    def give(self, bench, url, command, messages):
        """Runs a command on a file of these messages, and gives the figures that it printed last."""
        path = bench.folder / "messages.json"
        path.write_text(json.dumps(messages))
        with self.process(url, {}, command, path) as process:
            return json.loads(process.finish().splitlines()[-1])

    def backlog(self, bench, count):
        url = bench.server.create_database()
        self.give(bench, url, "load", [workload.rendered(n) for n in range(1, count + 1)])
        with psycopg.connect(url, autocommit=True) as connection:
            come_to_rest(connection)
        return url


class NodePeer(Peer):
    def installers(self):
        yield ["npm", "install", "--no-package-lock", "--no-audit", "--no-fund", "--prefix", self.home, *self.packages]
        yield [self.interpreter(), "--version"]

    def interpreter(self):
        return self.home / "node_modules/.bin/node"


PGQUEUER = Peer(
    "pgqueuer",
    "with_pgqueuer.py",
    ("pgqueuer==1.6.0", "asyncpg==0.32.0", "aiohttp==3.14.5", "uvloop==0.24.0", "psycopg[binary]==3.3.11"),
    "select from pgqueuer",
    "a job queue, on asyncpg, aiohttp and uvloop, taking 250 jobs at a time with up to 1,000 tasks. Its handler gets "
    "one job, so each message is a request. It logs each job's status, and knows nothing of mail.",
)
POST_OFFICE = Peer(
    "django-post_office",
    "with_post_office.py",
    ("django-post_office==3.13.0", "django-anymail==15.3", "django==5.2.20", "psycopg[binary]==3.3.11"),
    "select from post_office_email where status is distinct from 0",
    "a mail queue, through Anymail, in batches of 2,000 on 128 threads, logging only failures. Each message is a "
    "request. It keeps each message's status, written after its whole batch.",
)
PG_BOSS = NodePeer(
    "pg-boss",
    "with_pg_boss.cjs",
    ("pg-boss@12.40.0", "node@22.24.0"),
    "select from pgboss.job where state < 'completed'",
    "a job queue on Node 22, in burst mode, whose handler posts 500 jobs to the batch endpoint, 10 requests at once. "
    "It keeps each job's state, and knows nothing of mail.",
)
ALL = (PGQUEUER, POST_OFFICE, PG_BOSS)
_THEIR_WORK = (
    "Peers are handed finished messages. They render nothing, check no suppressions, store no provider id and "
    "cannot settle a send that got no answer."
)


def available(bench, table, among=ALL, describe=True):
    """Those that can be installed here. The table's notes say what each is, or why it was left out."""
    found = []
    for peer in among if bench.with_peers else ():
        try:
            peer.install()
        except (OSError, subprocess.CalledProcessError) as error:
            cause = " ".join(getattr(error, "stderr", b"").decode().split())[-200:] or error
            table.notes.append(f"{peer.name} was left out, as it could not be installed: {cause}")
        else:
            found.append(peer)
    if found and describe:
        table.notes += [*(f"{peer.packages[0]}: {peer.about}" for peer in found), _THEIR_WORK]
    return found
