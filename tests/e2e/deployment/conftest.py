import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from tests.e2e.deployment.parameters import ROOT


def program(variable):
    if not (path := os.environ.get(variable)):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{variable} is not set: run `make test`")
    return Path(path)


@pytest.fixture(scope="session")
def lambda_python():
    return program("SENDLEDGER_TEST_LAMBDA_PYTHON")


@pytest.fixture(scope="session")
def sam_bin():
    return program("SENDLEDGER_TEST_SAM").parent


@pytest.fixture(scope="session")
def sam(sam_bin, lambda_python, tmp_path_factory):
    """Runs the SAM CLI, having told it that it has just looked for a newer version of itself."""
    home = tmp_path_factory.mktemp("sam")
    (home / "metadata.json").write_text(json.dumps({"lastVersionCheck": time.time(), "telemetryEnabled": False}))
    environ = os.environ | {"__SAM_CLI_APP_DIR": str(home), "PATH": f"{lambda_python.parent}:{os.environ['PATH']}"}

    def run(*arguments):
        done = subprocess.run([sam_bin / "sam", *arguments], cwd=ROOT, env=environ, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


@pytest.fixture(scope="session")
def template(sam_bin):
    command = [sam_bin / "python", Path(__file__).with_name("translate.py"), ROOT / "template.yaml"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
