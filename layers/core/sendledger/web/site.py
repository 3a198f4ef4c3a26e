"""All the HTTP functions behind one address, as API Gateway puts them."""

from functools import cache
from importlib import import_module

from sendledger.db.database import Database
from sendledger.settings import Environ
from sendledger.web.http import Handler, Request, Response, plain
from sendledger.web.loopback import is_from_this_machine

ROUTES = {"unsubscribe": "links", "confirm": "links", "webhooks": "feedback", "v1": "api"}


def build(environ: Environ, database: Database) -> Handler:
    @cache
    def handler(module: str) -> Handler:
        built: Handler = import_module(f"sendledger.web.{module}").build(environ, database)
        return built

    def route(request: Request) -> Response:
        module = ROUTES.get(request.segments[0])
        # No IAM guards the API here, so it must not be reachable through the proxy that publishes the links.
        if module is None or (module == "api" and not is_from_this_machine(request)):
            return plain(404, "Not found.")
        return handler(module)(request)

    return route
