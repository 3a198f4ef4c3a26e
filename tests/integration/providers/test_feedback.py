import json
import time
from base64 import b64encode
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sendledger import providers
from sendledger.errors import SettingsError
from sendledger.providers.feedback import MAX_EVENT_BYTES, BadEvent
from sendledger.testing.standins import Event, Postmark, Resend, Ses
from tests.integration.providers.support import mail, send

webhooks = pytest.mark.parametrize("stand_in", ["postmark", "resend"], indirect=True)
postmark = pytest.mark.parametrize("stand_in", ["postmark"], indirect=True)
resend = pytest.mark.parametrize("stand_in", ["resend"], indirect=True)

MEANINGS = {
    "sent": [("sent", False)],
    "delayed": [("delayed", False)],
    "delivered": [("delivered", False)],
    "soft_bounced": [("soft_bounced", False)],
    "bounced": [("bounced", True)],
    "complained": [("complained", True)],
    "rejected": [("rejected", False)],
    "suppressed": [("rejected", True)],
    "not_spam": [("delivered", False)],
    "auto_reply": [("soft_bounced", False)],
    (Postmark, "auto_reply"): [],
    (Postmark, "suppressed"): [("bounced", True)],
    (Postmark, "reactivated"): [],
}


def parse(stand_in, event, **settings):
    if isinstance(stand_in, Ses):
        return providers.parse_queued_event(event.body)
    environ = stand_in.environ | settings
    return providers.parse_webhook(environ["SENDLEDGER_PROVIDER"], environ, event.headers, event.body)


def status(stand_in, event, **settings):
    with pytest.raises(BadEvent) as refused:
        parse(stand_in, event, **settings)
    return refused.value.status


def authentic(stand_in, genuine, body):
    return Event(stand_in.sign(body) if isinstance(stand_in, Resend) else genuine.headers, body)


def secret_of(stand_in):
    return next(name for name in stand_in.environ if name.endswith("WEBHOOK_SECRET"))


@pytest.fixture
def record(stand_in, adapter):
    send(adapter)
    return stand_in.accepted[0]


@pytest.fixture
def bounce(stand_in, record):
    return stand_in.event(record, "bounced")


def test_every_kind_of_event(stand_in, adapter, record):
    for kind in stand_in.kinds:
        told = parse(stand_in, stand_in.event(record, kind))
        expected = MEANINGS.get((type(stand_in), kind), MEANINGS.get(kind))
        assert [(one.kind, one.suppresses) for one in told] == expected, kind
        for one in told:
            assert (one.provider, one.receipt, one.message_id) == (adapter.name, record.receipt, record.message_id)


@pytest.mark.parametrize("label", [b'"order-7"', b"7", b"null", b'"\\u0000"', b"{}"])
def test_another_system_s_mail_has_no_receipt(stand_in, record, bounce, label):
    body = bounce.body.replace(f'"{record.receipt}"'.encode(), label)
    assert [one.receipt for one in parse(stand_in, authentic(stand_in, bounce, body))] == [None]


def test_an_id_with_a_nul_is_dropped_and_the_bounce_kept(stand_in, record, bounce):
    body = bounce.body.replace(record.message_id.encode(), b"a\\u0000b")
    [told] = parse(stand_in, authentic(stand_in, bounce, body))
    assert (told.receipt, told.message_id, told.suppresses) == (record.receipt, None, True)


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"{}", b"null", b"\xff\x00", b'{"a":' * 100_000], ids=len)
def test_a_malformed_event_is_a_400(stand_in, bounce, body):
    assert status(stand_in, authentic(stand_in, bounce, body)) == 400


def test_an_oversized_event_is_a_413(stand_in, bounce):
    assert status(stand_in, authentic(stand_in, bounce, bounce.body + b" " * MAX_EVENT_BYTES)) == 413


def test_any_value_in_any_field_is_read_or_refused(stand_in, bounce):
    anything = st.recursive(st.none() | st.integers() | st.text(), lambda inner: st.lists(inner, max_size=2))

    @settings(derandomize=True, deadline=None, database=None)
    @given(st.data())
    def survives(data):
        event = parent = json.loads(bounce.body)
        while isinstance(parent[key := data.draw(st.sampled_from(list(parent)))], dict) and data.draw(st.booleans()):
            parent = parent[key]
        parent[key] = data.draw(anything)
        with suppress(BadEvent):
            for told in parse(stand_in, authentic(stand_in, bounce, json.dumps(event).encode())):
                assert f"{told.receipt}{told.message_id}{told.reason}".isprintable()

    survives()


@webhooks
def test_a_forged_webhook_is_a_401(stand_in, record, bounce):
    assert status(stand_in, Event({}, bounce.body)) == 401
    assert status(stand_in, Event(dict.fromkeys(bounce.headers, "Basic ü\udcff"), bounce.body)) == 401
    assert status(stand_in, bounce, **{secret_of(stand_in): "whsec_b3RoZXI="}) == 401


@webhooks
@pytest.mark.parametrize("unset", ["", " , "])
def test_with_no_secret_every_webhook_is_refused(stand_in, record, unset):
    stand_in.webhook_secret = ""
    assert status(stand_in, stand_in.event(record, "bounced"), **{secret_of(stand_in): unset}) == 403


@webhooks
def test_an_old_and_a_new_secret_both_work_in_headers_of_any_case(stand_in, bounce):
    shouted = Event({name.upper(): value for name, value in bounce.headers.items()}, bounce.body)
    assert parse(stand_in, shouted, **{secret_of(stand_in): f"whsec_b3RoZXI=,{stand_in.webhook_secret}"})


@pytest.mark.parametrize("name", ["ses", "chat", "sendgrid", "feedback", "../x"])
def test_an_unknown_provider_is_a_404(name):
    with pytest.raises(BadEvent) as refused:
        providers.parse_webhook(name, {}, {}, b"{}")
    assert refused.value.status == 404


@postmark
@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"RecordType": "Open"}, []),
        ({"Type": "HardBounce", "Inactive": False}, [("bounced", False)]),
        ({"Type": "SomethingNew", "Inactive": False}, [("soft_bounced", False)]),
        ({"Type": "BadEmailAddress"}, [("bounced", True)]),
        ({"Type": "SpamComplaint"}, [("complained", True)]),
        ({"RecordType": "SubscriptionChange", "SuppressSending": True, "SuppressionReason": "ManualSuppression"}, []),
    ],
)
def test_postmark_s_other_events(stand_in, bounce, changes, told):
    event = Event(bounce.headers, json.dumps(json.loads(bounce.body) | changes).encode())
    assert [(one.kind, one.suppresses) for one in parse(stand_in, event)] == told


@postmark
def test_postmark_s_set_up_probe_is_nobody_s_mail(stand_in, bounce):
    probe = json.loads(bounce.body) | {"MessageID": "00000000-0000-0000-0000-000000000000", "Metadata": {"a": "b"}}
    assert [one.receipt for one in parse(stand_in, Event(bounce.headers, json.dumps(probe).encode()))] == [None]


@postmark
def test_postmark_needs_its_user_name(stand_in, bounce):
    login = b64encode(f"other:{stand_in.webhook_secret}".encode()).decode()
    assert status(stand_in, Event({"Authorization": f"Basic {login}"}, bounce.body)) == 401


@resend
def test_resend_s_signature_covers_the_body_and_the_time(stand_in, bounce):
    assert status(stand_in, Event(bounce.headers, bounce.body + b" ")) == 401
    assert parse(stand_in, Event(stand_in.sign(bounce.body, at=time.time() - 240), bounce.body))
    for offset in (-360, 360):
        assert status(stand_in, Event(stand_in.sign(bounce.body, at=time.time() + offset), bounce.body)) == 400
    several = bounce.headers | {"svix-signature": f"v1,b2xk {bounce.headers['svix-signature']}"}
    assert parse(stand_in, Event(several, bounce.body))


@resend
def test_resend_s_signature_against_a_known_value(stand_in):
    stand_in.webhook_secret = "whsec_" + b64encode(b"example-signing-key-0123").decode()
    signed = stand_in.sign(b'{"type":"email.sent"}', "msg_1", 1700000000)
    assert signed["svix-signature"] == "v1,IWs2HEi+m2ocbTGV248CO1ZN2rp5j3scoSCb3mdoL3o="


@resend
@pytest.mark.parametrize("secret", ["whsec_", "not base64!"])
def test_a_secret_that_is_no_key_is_a_wrong_setting(stand_in, bounce, secret):
    with pytest.raises(SettingsError, match="RESEND_WEBHOOK_SECRET"):
        parse(stand_in, bounce, SENDLEDGER_RESEND_WEBHOOK_SECRET=secret)


def test_the_simulator_s_address_bounces_by_itself(stand_in, adapter):
    told = []
    stand_in.feed.connect(lambda event: told.extend(parse(stand_in, event)))
    bad, good = mail(next(iter(stand_in.simulator))), mail(adapter.discard_address)
    send(adapter, bad)
    send(adapter, good)
    stand_in.feed.flush()
    assert {one.receipt for one in told if one.suppresses} == {bad.receipt}
    assert {one.receipt for one in told if one.kind == "delivered"} == {good.receipt}
