import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sendledger.content import exports
from sendledger.errors import SendledgerError

ANA, BO, CY = "ana@example.com", "bo@example.com", "cy@example.com"


def read(content, reason=None):
    return exports.read_export(io.BytesIO(content.encode() if isinstance(content, str) else content), reason)


EXPORTS = {
    "Postmark suppressions": (
        f"Email Address,Suppression Reason,Origin,Created At\n{ANA},HardBounce,Recipient,2026-01-02\n"
        f"{BO},SpamComplaint,Recipient,2026-01-02\n{CY},ManualSuppression,Customer,2026-01-02",
        {ANA: "bounced", BO: "complained", CY: "manual"},
    ),
    "Postmark bounces": (
        f"From,Email,Type,Inactive\napp@acme.example,{ANA},HardBounce,true\napp@acme.example,{BO},HardBounce,false\n"
        f"app@acme.example,{CY},Transient,false",
        {ANA: "bounced"},
    ),
    "SES as JSON": (
        json.dumps(
            {"SuppressedDestinationSummaries": [{"EmailAddress": ANA, "Reason": "COMPLAINT"}], "NextToken": "a"}
        ),
        {ANA: "complained"},
    ),
    "SES as text": (f"SUPPRESSEDDESTINATIONSUMMARIES\t{ANA}\t2026-01-02T10:00:00\tBOUNCE", {ANA: "bounced"}),
    "SES bulk file": (f"{ANA},BOUNCE\n{BO},COMPLAINT", {ANA: "bounced", BO: "complained"}),
    "SES events": (f"email,eventType,bounceType\n{ANA},Bounce,Permanent\n{BO},Bounce,Transient", {ANA: "bounced"}),
    "Resend suppressions": (
        json.dumps({"object": "list", "data": [{"email": ANA, "origin": "bounce"}, {"email": BO, "origin": "manual"}]}),
        {ANA: "bounced", BO: "manual"},
    ),
    "Resend emails": (
        f"id,from,to,last_event\n1,app@acme.example,{ANA},bounced\n2,app@acme.example,{BO},delivered",
        {ANA: "bounced"},
    ),
    "SendGrid bounces and blocks": (
        f'status,reason,email,created\n5.1.1,"550 5.1.1 <{ANA}>: unknown,\nsorry",{ANA},1\n'
        f"4.0.0,try later,{BO},1\n550,550 5.7.1 blocked by policy,{CY},1",
        {ANA: "bounced"},
    ),
    "SendGrid group unsubscribes": (f"email,group_id,group_name\n{ANA},1,News", {}),
    "Mailgun bounces": (f"address,code,error,created_at\n{ANA},550,No mailbox,x\n{BO},452,Full,x", {ANA: "bounced"}),
    "Mailgun unsubscribes": (f"address,tags,created_at\n{ANA},*,x", {}),
    "a bare list": (f"{ANA}\n\n Bo Lima <BO@example.com> \n", {ANA: "manual", BO: "manual"}),
    "a sheet with a title": (
        f"\ufeffEmail;;\r\nMade by;{CY};\r\n;;\r\nName;Address;E-Mail\r\nLima, Ana;1 High St;{ANA}\r\n",
        {ANA: "manual"},
    ),
    "a sheet of everyone": (f"Email,Bounced\n{ANA},yes\n{BO},no\n{CY},", {ANA: "bounced"}),
    "a sheet with its own headings": (f"Kontakt;Grund\n{ANA};hard bounce\n{BO};soft bounce", {ANA: "bounced"}),
    "a sheet with a reason and a flag": (f"Email,Reason,Unsubscribed\n{ANA},bounce,no\n{BO},,yes", {ANA: "bounced"}),
    "two files joined": (f"Email,Type\n{ANA},Bounce\nEmail,Type\n{ANA},Complaint", {ANA: "bounced"}),
    "only headings": ("Email,Type\n", {}),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_only_suppressions_are_taken(name):
    content, expected = EXPORTS[name]
    export = read(content)
    assert (export.reasons, export.problems) == (expected, [])


def test_a_bad_row_is_named_and_spoils_no_other():
    content = f'Email,Note\n"{ANA},open quote\n{BO},"two\nlines"\nnobody,\n,\xe9\nb\0d@example.com\n{CY},caf\xe9\n'
    export = read(content.encode("latin-1"))
    assert list(export.reasons) == [BO, CY]
    assert [problem.place for problem in export.problems] == ["Line 2", "Line 5", "Line 6", "Line 7"]


def test_what_is_ambiguous_is_not_guessed():
    unclear = f"Email,Status\n{ANA},active\n{BO},\n{CY},delivered"
    assert (read(unclear).reasons, len(read(unclear).problems)) == ({}, 2)
    assert read(unclear, "complained").reasons == {ANA: "complained", BO: "complained"}
    assert "several addresses" in read(f"{ANA},{BO}").problems[0].why


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "no email addresses"),
        ("Name,Phone\nAna,1", "no email addresses"),
        (ANA.encode("utf-16"), "CSV UTF-8"),
        ('{"a": [], "b": []}', "one list"),
        ('{"a": [', "starts like JSON"),
    ],
)
def test_a_file_of_another_kind_is_refused_with_the_cause(content, words):
    with pytest.raises(SendledgerError, match=words):
        read(content)


def test_a_file_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(exports, "LARGEST_FILE", 10)
    with pytest.raises(SendledgerError, match="Split it"):
        read(ANA)


@given(
    st.lists(st.text(',;"\t\n| aé@', max_size=8), min_size=3, max_size=3),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.permutations(range(3)),
)
def test_notes_and_layout_do_not_change_the_result(notes, delimiter, quoting, order):
    rows = [("EMAIL", "type", "Note"), *zip([ANA, BO, CY], ["Hard bounce", "soft_bounce", "SPAM"], notes, strict=True)]
    sheet = io.StringIO()
    csv.writer(sheet, delimiter=delimiter, quoting=quoting).writerows([row[at] for at in order] for row in rows)
    export = read(sheet.getvalue())
    assert (export.reasons, export.problems) == ({ANA: "bounced", CY: "complained"}, [])
