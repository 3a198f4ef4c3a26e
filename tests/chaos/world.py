"""Sets up everything that a run needs, and takes it down again."""

import logging
import re
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from sendledger.db.database import Database
from sendledger.db.migrate import migrate
from sendledger.testing.postgres import LocalPostgres
from tests.chaos import shop, wires
from tests.chaos.fleet import Fleet, Job
from tests.chaos.provider import STAND_INS, Events
from tests.harness import App

PATIENCE_SECONDS = 90

# How each safeguard is taken out of the SQL: a function, a pattern in its text, and what replaces that.
# The launcher takes out the parts that are in Python.
_EDITS = {
    "settling": [("tidy", "q.attempted_in is null or", "true or")],
    "fencing": [("record", "(?<=id = v_other.id) and .*? then", ") then")],
    "witness": [],
}
SAFEGUARDS = tuple(_EDITS)


class NeverStruck(Exception):
    pass


def disable(app, safeguard):
    for function, old, new in _EDITS[safeguard]:
        source = app.value("select pg_get_functiondef(%s::regproc)", f"sendledger.{function}")
        edited, count = re.subn(old, new, source, flags=re.DOTALL)
        assert count == 1, f"{function}() no longer holds `{old}` once"
        app.sql(edited)


class World(ExitStack):
    def __init__(self, plan):
        super().__init__()
        self.plan = plan
        self.calm = False
        self._spoiled_at = 0

    def build(self):
        plan = self.plan
        sys.setswitchinterval(0.001)  # the proxies share this process with the stand-in
        logging.getLogger("sendledger").setLevel(logging.CRITICAL)
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="sendledger-chaos-")))
        # Frequent checkpoints keep each recovery short.
        settings = {"max_wal_size": "128MB", "shared_buffers": "256MB", "deadlock_timeout": "200ms"}
        self.postgres = self.enter_context(LocalPostgres(fsync=True, settings=settings))
        self.url = self.postgres.create_database()
        with Database(self.postgres.owner_url(self.url)) as database:
            migrate(database, "production")
        self.stand_in = self.enter_context(STAND_INS[plan.provider](seed=plan.seed, keep_bodies=False))
        self.stand_in.late_by, self.stand_in.retry_after = 1.2 * plan.timeout, 0.2
        self.stand_in.latency = 0.02
        self.usual_weather()

        with App(self.postgres, self.url, self.stand_in, self.folder) as app:
            app.configure(**plan.settings)
            app.sql(shop.SCHEMA)
            if plan.disabled:
                disable(app, plan.disabled)
            logins = {role: app.login_url(role) for role in ("app", "sender", "reconcile", "feedback")}
            logins["worker"] = self.postgres.owner_url(self.url)

        direct = self.pooled = self.enter_context(closing(wires.Proxy(self.postgres.port)))
        if plan.pgbouncer:
            port = self.enter_context(wires.pgbouncer(self.postgres.port, logins.values()))
            self.pooled = self.enter_context(closing(wires.Proxy(port)))
        self.proxies = {direct, self.pooled}

        def job(command, role, proxy, **options):
            environ = app.process_environ() | {"SENDLEDGER_DATABASE_URL": proxy.url(logins[role])}
            return Job(command.split(), environ, **options)

        port = wires.free_port()
        jobs = [
            job("worker", "worker", self.pooled, wrong_clock=True),
            job("drain --linger 60", "sender", self.pooled),
            job("drain --linger 60", "sender", direct),
            job("drain --linger 60", "sender", direct),
            job("reconcile", "reconcile", direct, pause=0.5),
            *[job(f"serve --port {port}", "feedback", self.pooled)] * (plan.provider != "ses"),
        ]
        self.fleet = self.enter_context(closing(Fleet(plan, self.folder, jobs)))
        self.shop = self.enter_context(closing(shop.Shop(direct.url(logins["app"]), plan.seed)))
        intake = self.enter_context(Database(self.pooled.url(logins["feedback"])))
        self.events = Events(plan, self.stand_in, intake, f"http://127.0.0.1:{port}/webhooks/{plan.provider}")

    def usual_weather(self):
        """Between faults, a few requests still go wrong. Postmark's are far fewer, and each holds many messages."""
        self.stand_in.heal()
        if not self.plan.faults:
            share = 0.01 if self.plan.provider == "postmark" else 0.002
            self.stand_in.chance(drop=share, accept_then_error=share, error=share)

    def spoil(self, *faults):
        """Orders these for the coming requests, but only while mail flows.

        Or they would land on the probes of a paused account, and each would double the length of the pause.
        """
        accepted = self.stand_in.accepted
        if len(accepted) >= self._spoiled_at + 8 and accepted[-1].to.startswith("order-"):
            self._spoiled_at = len(accepted)
            for fault in faults:
                self.stand_in.next(fault)
            return True
        return False

    def until(self, condition, meanwhile=None):
        """Waits for a true result, and does `meanwhile` until it succeeds, and then again every second."""
        started = nudge_at = time.monotonic()
        while not (result := condition()):
            if self.calm or time.monotonic() > started + PATIENCE_SECONDS:
                raise NeverStruck
            if meanwhile and time.monotonic() >= nudge_at and meanwhile(self):
                nudge_at = time.monotonic() + 1
            time.sleep(0.02)
        return result

    def heal(self):
        self.fleet.disarm()
        self.stand_in.heal()
        vars(self.stand_in).update(lag=0, search_flicker=0, search_down=False)
        self.events.lag = self.events.put_back_for = 0
        for proxy in self.proxies:
            proxy.doomed.clear()
