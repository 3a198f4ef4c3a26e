"""The REST API. API Gateway lets only callers with IAM permission through."""

from sendledger.aws.function import Event, LambdaContext, Warm, entry_point
from sendledger.web import api
from sendledger.web.http import answer_event

warm = Warm(api.build, timeout=20)


@entry_point
def handler(event: Event, _: LambdaContext) -> Event:
    return answer_event(warm.get(), event)
