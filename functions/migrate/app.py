"""Installs the schema and the logins: during each deploy, or when invoked by hand."""

import os

from sendledger.aws import custom_resource
from sendledger.aws.function import Event, LambdaContext, entry_point
from sendledger.aws.install import install
from sendledger.aws.secrets import Secrets


@entry_point
def handler(event: Event, _: LambdaContext) -> dict[str, str] | None:
    secrets = Secrets(os.environ)
    if "RequestType" not in event:
        return install(secrets)
    custom_resource.answer(event, lambda: install(secrets))
    return None
