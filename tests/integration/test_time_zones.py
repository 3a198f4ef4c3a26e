import json
import random
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

import pytest
from pg8000.native import DatabaseError

from sendledger.testing.postgres import connect

ZONES = files("tzdata").joinpath("zones").read_text().split()
NEW_YEAR = datetime(2027, 1, 1, tzinfo=UTC)
DAY, MINUTE = timedelta(days=1), timedelta(minutes=1)


@pytest.fixture(scope="module")
def sql(server, migrated_template):
    url = server.create_database(template=migrated_template)
    with connect(url) as connection:
        yield connection.run
    server.drop_database(url)


def instant(sql, time, zone, date=None, now=NEW_YEAR):
    [[found]] = sql(
        "select sendledger.local_instant(:time, :zone, :date, :now)", time=time, zone=zone, date=date, now=now
    )
    return found.astimezone(UTC).strftime("%Y-%m-%d %H:%M")


@pytest.mark.parametrize(
    ("time", "zone", "date", "expected"),
    [
        ("10:00", "America/New_York", "2027-11-06", "14:00"),
        ("10:00", "America/New_York", "2027-11-07", "15:00"),
        ("02:30", "America/Chicago", "2027-03-14", "08:30"),
        ("01:30", "America/Chicago", "2027-11-07", "06:30"),
        ("10:00", " europe/ISTANBUL ", "2027-07-01", "07:00"),
        ("10:00", "Asia/Calcutta", "2027-07-01", "04:30"),
        ("10:00", "CET", "2027-07-01", "08:00"),
        ("10:00", "utc", "2027-07-01", "10:00"),
        ("10:00", "Etc/GMT-2", "2027-07-01", "08:00"),
    ],
)
def test_a_time_on_a_date(sql, time, zone, date, expected):
    assert instant(sql, time, zone, date) == f"{date} {expected}"


@pytest.mark.parametrize(
    ("time", "zone", "now", "expected"),
    [
        ("09:00", "Asia/Tokyo", "2027-05-01 23:59Z", "2027-05-02 00:00"),
        ("09:00", "Asia/Tokyo", "2027-05-02 00:00Z", "2027-05-03 00:00"),
        ("01:30", "America/Chicago", "2027-11-07 06:45Z", "2027-11-08 07:30"),  # not again in the repeated hour
        ("23:30", "America/Nuuk", "2027-03-28 01:10Z", "2027-03-28 01:30"),  # skipped across midnight
    ],
)
def test_the_next_time_the_clock_shows(sql, time, zone, now, expected):
    assert instant(sql, time, zone, now=now) == expected


@pytest.mark.parametrize(
    "zone",
    [
        "Mars/Base",
        "UTC+2",
        "+02:00",
        "PST",
        "Europe/Berlin+2",
        "Etc/GMT+13",
        "Europe",
        "Europe/Atlantis",
        "localtime",
        "",
    ],
)
def test_what_is_not_a_zone_is_refused_and_quoted(sql, zone):
    with pytest.raises(DatabaseError) as caught:
        instant(sql, "10:00", zone)
    error = caught.value.args[0]
    assert error["C"] == "SL003"
    assert f'"{zone}"' in error["M"]
    assert "IANA" in error["H"]


def test_a_name_that_the_server_lacks_falls_back_to_its_alias(sql):
    sql("begin")
    try:
        sql("insert into sendledger.time_zone_aliases values ('asia/edo', 'Asia/Tokyo')")
        assert instant(sql, "10:00", "Asia/Edo", "2027-07-01") == "2027-07-01 01:00"
    finally:
        sql("rollback")


def test_every_alias_keeps_the_time_of_its_zone(sql):
    proper = {name.lower(): name for name in ZONES}
    aliases = sql("select name, same_as from sendledger.time_zone_aliases")
    assert ["asia/calcutta", "Asia/Kolkata"] in aliases
    for name, same_as in aliases:
        for moment in (NEW_YEAR, NEW_YEAR + 180 * DAY):
            assert offset(proper[name], moment) == offset(same_as, moment), name


@cache
def zone_named(name):
    with files("tzdata").joinpath("zoneinfo", *name.split("/")).open("rb") as file:
        return ZoneInfo.from_file(file)


def offset(name, moment):
    return moment.astimezone(zone_named(name)).utcoffset()


def transitions(name):
    for week in range(53):
        low, high = NEW_YEAR + 7 * week * DAY, NEW_YEAR + 7 * (week + 1) * DAY
        if offset(name, low) != offset(name, high):
            while high - low > MINUTE:
                middle = low + (high - low) // MINUTE // 2 * MINUTE
                low, high = (middle, high) if offset(name, middle) == offset(name, low) else (low, middle)
            yield high


def cases(name, moment, chance):
    """Clock times on and around both edges of a transition, each with zoneinfo's answers."""
    zone = zone_named(name)
    edges = [moment.replace(tzinfo=None) + offset(name, side) for side in (moment - MINUTE, moment)]
    clocks = [edge + step * MINUTE for edge in edges for step in (-1, 0, 1, chance.randint(-120, 120))]
    for clock in clocks:
        now = moment + chance.choice([chance.randint(-90, 90), chance.randint(-2000, 2000)]) * MINUTE
        daily = [(clock + days * DAY).replace(tzinfo=zone).astimezone(UTC) for days in range(-4, 5)]
        yield {"clock": clock, "now": now, "on_date": daily[4], "next": min(each for each in daily if each > now)}


def test_agrees_with_zoneinfo_around_every_transition_of_2027(sql):
    chance = random.Random(2027)
    rows = [
        {"zone": chance.choice([name, name.upper(), name.lower()]), "moment": moment, **case}
        | {"before": offset(name, moment - MINUTE).total_seconds(), "after": offset(name, moment).total_seconds()}
        for name in ZONES
        for moment in [*transitions(name), NEW_YEAR + chance.randrange(365) * DAY]
        for case in cases(name, moment, chance)
    ]
    answers = sql(
        """
        select zone, clock::text,
          ((moment - interval '1 minute') at time zone known, moment at time zone known)
            = ((moment - interval '1 minute') at time zone 'UTC' + before, moment at time zone 'UTC' + after),
          (sendledger.local_instant(clock::time, zone, clock::date, now),
            sendledger.local_instant(clock::time, zone, null, now)) = (on_date, next)
        from json_to_recordset(:rows) as r(zone text, moment timestamptz, before interval, after interval,
          clock timestamp, now timestamptz, on_date timestamptz, next timestamptz),
          sendledger.known_time_zone(zone) as known
        """,
        rows=json.dumps(rows, default=str),
    )
    # The server's copy of the zone rules may be older or newer than Python's. Those zones cannot be compared.
    compared = [(zone, clock, agrees) for zone, clock, same_rules, agrees in answers if same_rules]
    assert len(compared) > 0.9 * len(rows) > 5000
    assert [case for case in compared if not case[2]] == []
