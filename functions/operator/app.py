"""The far end of `sendledger --stack`: one database call, or one whole command."""

import logging

import msgspec

from sendledger.aws.function import Event, LambdaContext, Warm, entry_point
from sendledger.aws.remote import Call, answer_call
from sendledger.cli.stack import Command, run_here

log = logging.getLogger("sendledger.operator")

warm = Warm(lambda _, database: database, timeout=870)


@entry_point
def handler(event: Event, _: LambdaContext) -> object:
    request = msgspec.convert(event, Call | Command)
    asked = request.function if isinstance(request, Call) else request.name
    log.info("asked", extra={"stated_caller": request.caller, "asked": asked})
    if isinstance(request, Call):
        return msgspec.to_builtins(answer_call(warm.get(), request))
    warm.secrets.expire()
    return msgspec.to_builtins(run_here("operator", request, warm.secrets.environ()))
