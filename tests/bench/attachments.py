"""Drains 200 messages with a 5 MB attachment each, and prints the sender's peak memory.

Run from the repository's root: python -m tests.bench.attachments
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import boto3
from moto.server import ThreadedMotoServer

from sendledger.testing.postgres import connect, postgres
from sendledger.testing.standins import Postmark

MESSAGES, SIZE = 200, 5_000_000
TEMPLATE = {"template.toml": 'footer = "You ordered."', "subject.mustache": "Invoice", "text.mustache": "Attached."}
# The process reports its own peak: the figure that its parent is given would include the parent's memory.
COMMAND = """
import atexit, sys
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
from sendledger.cli.main import main
main()
"""


def peak_megabytes_of(*arguments):
    printed = subprocess.check_output([sys.executable, "-c", COMMAND, *arguments], text=True)
    return int(printed.split()[-1]) * 1024 / 1e6


def upload():
    client = boto3.client("s3")
    client.create_bucket(Bucket="files")
    client.put_bucket_versioning(Bucket="files", VersioningConfiguration={"Status": "Enabled"})
    version = client.put_object(Bucket="files", Key="invoice", Body=os.urandom(SIZE))["VersionId"]
    return {"filename": "invoice.pdf", "bucket": "files", "key": "invoice", "version": version}


def main():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3 = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    s3.start()
    with postgres() as server, Postmark(keep_bodies=False) as provider, tempfile.TemporaryDirectory() as templates:
        url = server.create_database()
        os.environ.update(
            provider.environ,
            SENDLEDGER_ENV="production",
            SENDLEDGER_DATABASE_URL=url,
            SENDLEDGER_FROM="mail@example.com",
            SENDLEDGER_ATTACHMENT_BUCKETS="files",
            AWS_ENDPOINT_URL_S3=f"http://127.0.0.1:{s3.get_host_and_port()[1]}",
            AWS_EC2_METADATA_DISABLED="true",
            AWS_ACCESS_KEY_ID="testing",
            AWS_SECRET_ACCESS_KEY="testing",
            AWS_DEFAULT_REGION="us-east-1",
        )
        Path(templates, "invoice").mkdir()
        for name, text in TEMPLATE.items():
            Path(templates, "invoice", name).write_text(text)
        peak_megabytes_of("migrate")
        peak_megabytes_of("templates", "push", templates)
        with connect(url) as connection:
            connection.run(
                "select sendledger.enqueue(n::text, 'invoice', array['verified:' || n || '@example.com'],"
                " attachments => :listed) from generate_series(1, :count::integer) n",
                listed=json.dumps([upload()]),
                count=MESSAGES,
            )
        began = time.monotonic()
        peak = peak_megabytes_of("drain")
        seconds = time.monotonic() - began
        print(f"{len(provider.accepted)} of {MESSAGES} accepted in {seconds:.1f} s, peak {peak:.0f} MB")
        server.drop_database(url)
    s3.stop()


if __name__ == "__main__":
    main()
