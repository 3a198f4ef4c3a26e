"""Password reset for residents and owners. A link that does not arrive becomes a case for the right office."""

from psycopg import Connection

from sendledger import Client

RESET_PAGE = "https://portal.example.com/reset?token={token}"


def forgot_password(db: Connection, company: str, email: str, form_id: str) -> None:
    """`form_id` is random and made when the form is shown, so submitting it twice sends one email.

    It returns nothing, so the page reads the same whether or not the address has an account.
    """
    with db.transaction():
        person = db.execute(
            "select id, property, role from people where company = %s and lower(email) = lower(%s)", [company, email]
        ).fetchone()
        if person:
            id, property, role = person
            Client(db).request_password_reset(
                f"reset:{form_id}",
                f"member:{id}",
                tenant=company,
                url=RESET_PAGE,
                labels={"property": property, "role": role},
            )


def email_never_came(db: Connection, company: str, form_id: str) -> None:
    """The button on the "check your inbox" page. It tells support, and sends no second link."""
    with db.transaction():
        mail = Client(db)
        if intent := mail.intent_by_key(f"reset:{form_id}", "reset_password", company):
            mail.report_missing_email(intent.id)


def set_password(db: Connection, token: str, password_hash: str) -> str:
    """The link is spent only if the new password is stored. Gives the outcome, for the page to explain."""
    with db.transaction():
        redemption = Client(db).redeem(token, "reset_password")
        if redemption:
            db.execute("update people set password_hash = %s where id = %s", [password_hash, redemption.member])
    return redemption.outcome
