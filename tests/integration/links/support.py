"""An app's side of links, through a login that holds only the app's role, and a recipient's side, over HTTP."""

import re

from psycopg.types.json import Jsonb

RESET_PAGE = "https://app.acme.example/reset?from=mail&token={token}"
ONE_CLICK = "List-Unsubscribe=One-Click"
FORM = "application/x-www-form-urlencoded"


def link_in(mail):
    return re.search(r"https?://\S+", mail.text)[0]


def token_in(mail):
    return link_in(mail)[-43:]


class Links:
    def __init__(self, app, url, http):
        self.app, self.url, self.http = app, url, http
        self.connection = app.connect("app", autocommit=True)

    def call(self, function, *values, on=None, **named):
        """The rows of `sendledger.<function>(…)`."""
        arguments = ["%s"] * len(values) + [f"{name} => %s" for name in named]
        given = [Jsonb(value) if isinstance(value, dict | list) else value for value in (*values, *named.values())]
        statement = f"select * from sendledger.{function}({', '.join(arguments)})"
        return (on or self.connection).execute(statement, given).fetchall()

    def reset(self, key="reset:1", recipient="verified:ana@example.com", url=RESET_PAGE, **options):
        return self.call("request_password_reset", key, recipient, url=url, **options)[0][0]

    def verify(self, key="verify:1", recipient="typed:ana@example.com", **options):
        return self.call("request_email_verification", key, recipient, **options)[0][0]

    def confirm(self, key="confirm:1", recipient="typed:ana@example.com", **options):
        return self.call("request_address_confirmation", key, recipient, **options)[0][0]

    def redeem(self, token, purpose="reset_password", **options):
        (answer,) = self.call("redeem", token, purpose, **options)
        return answer

    def status(self, intent):
        return self.connection.execute("select * from sendledger.intent_status where id = %s", [intent]).fetchone()

    def cases(self):
        return self.connection.execute("select * from sendledger.support_cases order by opened_at").fetchall()

    def deliver(self):
        """Runs a sender, and gives the one message that it sent."""
        before = len(self.app.mail)
        self.app.drain()
        (mail,) = self.app.mail[before:]
        return mail

    def remind(self, key="reminder:1", **options):
        self.app.enqueue(key, "reminder", **options)
        return self.deliver()

    def get(self, url, method="GET", **headers):
        return self.http.request(method, url, headers=headers, retries=False)

    def post(self, url, body="confirm=yes", content_type=FORM):
        return self.http.request("POST", url, body=body, headers={"content-type": content_type}, retries=False)
