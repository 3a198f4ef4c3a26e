"""In a process of its own, because the functions take over logging."""

import json
import subprocess
import sys

SCRIPT = """
import logging, threading
from sendledger.aws import telemetry

logging.basicConfig()  # as Lambda does
telemetry.logger()
private = "ana" + "@example.com"
logging.getLogger("urllib3").warning(private)
logging.getLogger("sendledger.sending").error("with exc_info", exc_info=ValueError(private), extra={"batch": 7})
thread = threading.Thread(target=lambda: int(private))
thread.start()
thread.join()
"""


def test_libraries_threads_and_exc_info_cannot_put_their_text_in_the_log():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    assert "example.com" not in done.stdout + done.stderr
    ours, from_thread = map(json.loads, done.stdout.splitlines())
    assert (ours["message"], ours["batch"], from_thread["error"]) == ("with exc_info", 7, "ValueError")
