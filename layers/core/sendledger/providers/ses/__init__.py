"""Amazon SES (API v2): sent one at a time, settled by the events that carry the receipt id as a tag."""

from sendledger import settings
from sendledger.providers.ses.aws import Aws
from sendledger.providers.ses.sending import Ses, Settings


def build(environ: settings.Environ, timeout: float, concurrency: int | None) -> Ses:
    return Ses(settings.read(Settings, environ), Aws(environ, timeout), concurrency)
