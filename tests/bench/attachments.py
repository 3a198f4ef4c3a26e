"""Memory while draining messages that each carry a 5 MB attachment from S3, which moto stands in for."""

import json
import logging
import os
from contextlib import contextmanager

import boto3
from moto.server import ThreadedMotoServer

from tests.bench.draining import MEMORY, time_drain
from tests.bench.report import Table
from tests.bench.standin import StandIn

_SIZE = 5_000_000


def run(bench):
    count = bench.size(200)
    with _s3() as endpoint, StandIn() as provider, bench.app(provider) as app:
        app.configure(attachment_buckets="files")
        app.environ["AWS_ENDPOINT_URL_S3"] = endpoint
        app.queue(count, options=f"attachments => '{json.dumps([_upload(endpoint)])}'")
        row = time_drain(bench, provider, app.url, [app.sender()], count)
    table = Table(f"Drain {count:,} messages with a 5 MB attachment each", [row])
    table.at_most("Peak memory", row[MEMORY], 200, " MB")
    yield table


@contextmanager
def _s3():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    finally:
        server.stop()


def _upload(endpoint):
    client = boto3.client("s3", endpoint_url=endpoint)
    client.create_bucket(Bucket="files")
    client.put_bucket_versioning(Bucket="files", VersioningConfiguration={"Status": "Enabled"})
    version = client.put_object(Bucket="files", Key="invoice", Body=os.urandom(_SIZE))["VersionId"]
    return {"filename": "invoice.pdf", "bucket": "files", "key": "invoice", "version": version}
