"""Tells, from the words that exports use, whether a row is a reason to suppress its address."""

import re
from functools import lru_cache
from unicodedata import normalize

from sendledger.errors import Unsendable

REASONS = ("complained", "manual", "bounced")  # the lightest first

# The first that a row has decides. So `Bounce` of type `Transient` is temporary, and `Sent` then `Bounce` a bounce.
_VERDICTS = {
    "reactivated": "reactivated lifted removed unsuppressed notspam",
    "temporary": "softbounce softbounced soft transient transientbounce temporary temporaryfail undetermined deferred "
    "delayed deliverydelay deliverydelayed dnserror mailboxfull autoresponder autoreply outofoffice",
    "blocked": "ispblock spamnotification dmarcpolicy virusnotification smtpapierror",
    "complained": "complaint complaints complained spamcomplaint spamreport spamreports spam abuse markedasspam",
    "bounced": "hardbounce hardbounced hard bounce bounces bounced permanent permanentbounce permanentfail invalid "
    "invalidemail bademailaddress cleaned",
    "manual": "manual manualsuppression manuallydeactivated suppressed donotmail donotemail donotcontact",
    "unsubscribed": "unsubscribe unsubscribes unsubscribed groupunsubscribe optout optedout",
    "in good standing": "delivered delivery sent send processed accepted queued scheduled open opened click clicked "
    "subscribe subscribed addresschange challengeverification ok valid",
}
_ORDER = list(_VERDICTS)
_WORDS = {word: verdict for verdict, words in _VERDICTS.items() for word in words.split()}

# Under these headings an unknown word may mean that all is well. Under the others it is a remark.
_KINDS = {"type", "bouncetype", "recordtype", "event", "eventtype", "lastevent", "severity"}
_STATES = {*_KINDS, "status", "state", "deliverystatus", "emailstatus"}
_REMARKS = {"reason", "suppressionreason", "bouncereason", "origin", "source", "code", "error", "errorcode"}
# Columns of yes and no, with the reason that a yes stands for.
_SWITCHES = ("inactive", "suppressed", "suppress", "suppresssending")
_FLAGS = dict.fromkeys(_SWITCHES, "manual") | {
    word: _WORDS[word] for word in ("bounced", "hardbounce", "complained", "complaint", "unsubscribed")
}
_YES, _NO = {"true", "yes", "y", "1", "x"}, {"false", "no", "n", "0", ""}
# Lists of unsubscribes say so only by their columns.
_OPT_OUT_LISTS = ({"email", "groupid"}, {"address", "tags", "createdat"}, {"address", "tag", "createdat"})
_SMTP_CODE = re.compile(r"([45])(?:\d\d\b(?:[ -]#?[45]\.(\d)\.\d)?|\.(\d)\.\d)")


@lru_cache(maxsize=4096)
def plain(text: str) -> str:
    """`Hard Bounce`, `hard_bounce` and `HardBounce` alike."""
    return re.sub(r"[\W_]+", "", normalize("NFKC", text).lower())


class Judge:
    def __init__(self, headings: list[str], reason: str | None) -> None:
        self._reason = reason
        self._telling = [(at, name) for at, name in enumerate(headings) if name in _STATES or name in _REMARKS]
        self._flags = [(at, name) for at, name in enumerate(headings) if name in _FLAGS]
        self._has_states = not _STATES.isdisjoint(headings)
        self._has_switch = any(name in headings for name in _SWITCHES)
        self._lists_opt_outs = len(headings) <= 5 and any(names <= set(headings) for names in _OPT_OUT_LISTS)

    def verdict(self, cells: list[str]) -> str:
        """One of REASONS, or a word for why the row is none. Raises Unsendable if that cannot be told."""
        if self._telling or self._flags:
            said = [_meaning(cells[at], name) for at, name in self._telling if at < len(cells)]
        else:
            said = [_WORDS.get(plain(cell[:40])) for cell in cells]
        raised = [_FLAGS[name] for at, name in self._flags if _is_yes("".join(cells[at : at + 1]), name)]
        verdicts = sorted(filter(None, [*said, *(flag for flag in raised if flag != "manual")]), key=_ORDER.index)
        if "manual" in raised:
            return next((verdict for verdict in verdicts if verdict in REASONS), self._reason or "manual")
        if self._has_switch:
            return next((verdict for verdict in verdicts if verdict not in REASONS), "in good standing")
        if verdicts:
            return verdicts[0]
        if self._flags:
            return "in good standing"
        if self._lists_opt_outs:
            return "unsubscribed"
        if self._has_states and not self._reason:
            raise Unsendable("bad_row", "its status or type does not say whether to suppress it (--reason would)")
        return self._reason or "manual"


def _is_yes(cell: str, heading: str) -> bool:
    if (answer := plain(cell[:40])) not in _YES | _NO:
        raise Unsendable("bad_row", f"its {heading} column is neither yes nor no")
    return answer in _YES


def _meaning(cell: str, heading: str) -> str | None:
    if code := _SMTP_CODE.match(cell):
        # x.7.x is a refusal of the sender or the content, and x.2.2 a full mailbox. The address is good.
        if code[1] == "4" or "5.2.2" in cell[:12]:
            return "temporary"
        return "blocked" if "7" in (code[2], code[3]) else "bounced"
    word = plain(cell[:40])
    # As a status, `blocked` may as well be someone's decision to stop mail.
    return "blocked" if word in ("block", "blocked") and heading in _KINDS else _WORDS.get(word)
