"""Four senders under one rate limit, judged by when the provider accepted each message."""

from bisect import bisect_left

from tests.bench.draining import time_drain
from tests.bench.report import Table
from tests.bench.standin import StandIn

_WORST, _WHEN, _USED = "Most in any one second", "From second", "Share of the limit used, %"


def run(bench):
    table = Table("Four senders under one rate limit", notes=["The provider answers in 100 ms."])
    for name, kind, limit in (("Postmark, from the setting", "Postmark", 500), ("SES, from its quota", "Ses", 100)):
        row = _send(bench, kind, limit, count=max(2 * limit, bench.size(12 * limit)))
        table.rows.append({"Limit": name, "A second": limit, **row})
        table.at_most(f"{name}: worst second", row[_WORST], limit)
        table.at_least(f"{name}: share used", row[_USED], 90, "%")
    yield table


def _send(bench, kind, limit, count):
    def spacing():
        times = sorted(provider.arrivals().values())
        in_second = {at: bisect_left(times, at + 1) - bisect_left(times, at) for at in times}
        worst = max(in_second, key=in_second.get)
        return {
            _WORST: in_second[worst],
            _WHEN: worst - times[0],
            _USED: bisect_left(times, times[-1]) / (times[-1] - times[0]) / limit * 100,
            "Requests throttled": provider.get("fired")["rate_limit"],
        }

    with StandIn(kind, latency=0.1, rate_limit=limit) as provider, bench.app(provider) as app:
        if kind == "Postmark":
            app.configure(rate_limit=limit)
        app.queue(count)
        row = time_drain(bench, provider, app.url, [app.sender() for _ in range(4)], count, inspect=spacing)
    return {column: row[column] for column in (_WORST, _WHEN, _USED, "Requests throttled")}
