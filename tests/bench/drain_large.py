"""The headline again, with 100,000 messages."""

from tests.bench import drain, peers


def run(bench):
    return drain.run(bench, 100_000, once=[peers.POST_OFFICE])
