"""Signup with email verification. The user and the email commit together, and any request can be retried."""

import os
from typing import Annotated

import msgspec
import psycopg
from flask import Flask, request
from flask.typing import ResponseReturnValue
from werkzeug.security import check_password_hash, generate_password_hash

from sendledger import BadArgument, Client

app = Flask(__name__)
app.config["DATABASE_URL"] = os.environ.get("SENDLEDGER_DATABASE_URL")
# Never built from the Host header, which the caller chooses.
app.config["BASE_URL"] = os.environ.get("BASE_URL", "http://127.0.0.1:5000")


class Signup(msgspec.Struct):
    email: Annotated[str, msgspec.Meta(max_length=254, pattern=r"^[^@\s\0<>]+@[^@\s\0<>]+\Z")]
    password: Annotated[str, msgspec.Meta(min_length=8, max_length=200)]


def transaction() -> psycopg.Connection:
    """As a `with` block, it commits at the end and rolls back on an exception."""
    return psycopg.connect(app.config["DATABASE_URL"])


@app.post("/signup")
def signup() -> ResponseReturnValue:
    given = msgspec.json.decode(request.get_data(), type=Signup)
    key = request.headers.get("Idempotency-Key", "")
    if not 0 < len(key) <= 255:
        return {"error": "Send an Idempotency-Key header of up to 255 characters."}, 400

    with transaction() as db:
        created = db.execute(
            "insert into users (signup_key, email, password_hash) values (%s, %s, %s) on conflict do nothing",
            [key, given.email, generate_password_hash(given.password)],
        ).rowcount
        user = db.execute("select id, email, password_hash from users where signup_key = %s", [key]).fetchone()
        if user is None:
            return {"error": "This address already has an account."}, 409
        user_id, email, password_hash = user
        if not created and (email != given.email or not check_password_hash(password_hash, given.password)):
            return {"error": "This Idempotency-Key was used for another signup."}, 422

        # The key comes from the user's id, so a retry finds the first request's intent and queues nothing.
        mail = Client(db)
        operation_id = mail.request_email_verification(
            f"signup:{user_id}",
            f"typed:{email}",
            member=str(user_id),
            url=app.config["BASE_URL"] + "/verify?token={token}",
        )
        state = mail.intent(operation_id).state
    return {"user_id": user_id, "operation_id": operation_id, "delivery_state": state}, 201 if created else 200


@app.get("/verify")
def ask() -> ResponseReturnValue:
    """Mail scanners open links, so this only shows a button. The form posts back to the same URL."""
    page = "<!doctype html><title>Verify</title><form method=post><button>Verify my address</button></form>"
    return page, {"Referrer-Policy": "no-referrer", "Cache-Control": "no-store"}


@app.post("/verify")
def verify() -> ResponseReturnValue:
    with transaction() as db:
        redemption = Client(db).redeem(request.args.get("token", ""), "verify_email")
        if redemption:
            db.execute("update users set verified_at = now() where id = %s", [redemption.member])
    if redemption.outcome in ("success", "already_done"):
        return "Your address is verified."
    return "This link no longer works.", 410


@app.errorhandler(msgspec.DecodeError)
@app.errorhandler(UnicodeError)
@app.errorhandler(BadArgument)
def bad_request(error: Exception) -> ResponseReturnValue:
    return {"error": str(error)}, 400
