"""The ceiling: posts ready-made batches of 500 through urllib3, 10 at once, and prints the seconds that it took."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import urllib3

from tests.bench.workload import rendered

HEADERS = {
    "X-Postmark-Server-Token": os.environ["SENDLEDGER_POSTMARK_TOKEN"],
    "Accept": "application/json",
    "Content-Type": "application/json",
}


def main(count):
    messages = [rendered(n) for n in range(count)]
    bodies = [json.dumps(messages[start : start + 500]).encode() for start in range(0, count, 500)]
    pool = urllib3.connection_from_url(os.environ["SENDLEDGER_POSTMARK_URL"], maxsize=10, headers=HEADERS)
    began = time.perf_counter()
    with ThreadPoolExecutor(10) as threads:
        list(threads.map(lambda body: pool.request("POST", "/email/batch", body=body), bodies))
    print(time.perf_counter() - began)


if __name__ == "__main__":
    main(int(sys.argv[1]))
