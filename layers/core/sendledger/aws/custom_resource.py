"""Does a step of a deploy on CloudFormation's behalf, and tells it how that went."""

import json
from collections.abc import Callable

import urllib3

from sendledger.aws.function import Event
from sendledger.aws.telemetry import report_failure
from sendledger.errors import SendledgerError

_LONGEST_REASON = 1000  # The whole answer may have 4,096 bytes.


def answer(event: Event, step: Callable[[], object]) -> None:
    """Runs `step` on Create and Update. Delete does nothing, so it cannot lose data and cannot fail."""
    outcome = {"Status": "SUCCESS"}
    if event["RequestType"] != "Delete":
        try:
            step()
        except Exception as error:
            outcome = {"Status": "FAILED", "Reason": report_failure(error)[:_LONGEST_REASON]}
    body = {
        **outcome,
        **{name: event[name] for name in ("StackId", "RequestId", "LogicalResourceId")},
        "PhysicalResourceId": event.get("PhysicalResourceId", event["LogicalResourceId"]),
    }
    try:
        urllib3.request(
            "PUT",
            event["ResponseURL"],
            body=json.dumps(body),
            headers={"Content-Type": ""},  # as the URL was signed
            retries=urllib3.Retry(4, backoff_factor=0.5, status_forcelist=range(400, 600)),
            timeout=5,
        )
    except urllib3.exceptions.HTTPError:
        raise SendledgerError(
            "Cannot answer CloudFormation. The subnets need a NAT gateway or an S3 endpoint."
        ) from None
