"""Whatever a directory answers is unreadable, or holds only what the sender can use."""

from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from sendledger.directory import build
from sendledger.errors import Unavailable
from tests.strategies import or_anything

text = or_anything(st.sampled_from(["7", "7", "ana@example.com", "true", "", "a\0b", "\ud800"]))


def objects(**fields):
    return or_anything(st.fixed_dictionaries(fields))


def lists(item):
    return or_anything(st.lists(item, max_size=3))


def check(endpoint, answers, **settings):
    directory = build({f"SENDLEDGER_{name.upper()}": value for name, value in settings.items()}, database=None)

    @given(answers)
    def read(answer):
        endpoint.answer = lambda request, _: request.reply(answer)
        with suppress(Unavailable):
            for id, member in directory.members("", ["7"]).items():
                assert id == "7"
                "".join([member.address or "", member.name, member.locale or ""]).encode()
        with suppress(Unavailable):
            page = directory.group("", "oncall", None)
            assert b"\0" not in "".join([*page.members, page.resume or ""]).encode()

    read()


def test_from_an_endpoint(endpoint):
    members = lists(objects(id=text, email=text, name=text, locale=text)) | lists(text)
    answers = objects(members=members, resume=text) | st.binary()
    check(endpoint, answers, directory="http", directory_url=endpoint.url, directory_token="t")


def test_from_cognito(endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint.url)
    attributes = lists(objects(Name=st.sampled_from(["sub", "email", "email_verified", "name", "locale"]), Value=text))
    user = objects(Username=text, Enabled=or_anything(st.just(True)), UserAttributes=attributes, Attributes=attributes)
    answers = user | objects(Users=lists(user), NextToken=text) | st.binary()
    check(endpoint, answers, directory="cognito", cognito_user_pool_id="us-east-1_abc", cognito_rate_limit="10000")
