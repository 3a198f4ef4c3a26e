import subprocess
import sys
from pathlib import Path

import trustme

from sendledger.db import connection
from sendledger.web import loopback
from sendledger.web.http import Response

SCRIPT = Path(__file__).parents[3] / "deploy/refresh_rds_ca.py"


def trusted(ca_file):
    return str([certificate["subject"] for certificate in connection._tls("verify-full", ca_file).get_ca_certs()])


def refresh(file, answer):
    with loopback.serving(lambda _: answer) as url:
        return subprocess.run([sys.executable, SCRIPT, url, file], capture_output=True, text=True)


def test_rds_is_trusted_by_default():
    assert "Amazon RDS us-east-1 Root CA RSA2048 G1" in trusted(None)


def test_refreshing_takes_certificates_and_nothing_else(tmp_path):
    (file := tmp_path / "ca.pem").write_text("before")
    failed = refresh(file, Response(403, "<html>Blocked</html>"))
    assert (failed.returncode, file.read_text()) == (1, "before") and "unchanged" in failed.stderr

    assert refresh(file, Response(200, trustme.CA(organization_name="Fresh").cert_pem.bytes().decode())).returncode == 0
    assert "Fresh" in trusted(str(file)) and "Amazon RDS" not in trusted(str(file))
