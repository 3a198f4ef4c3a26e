"""A read-only web view for this machine: status, search, timelines, support cases and the inbox of `dev`."""

from sendledger.console.routes import build

__all__ = ["build"]
