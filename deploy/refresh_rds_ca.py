"""Usage: refresh_rds_ca.py URL FILE. Replaces FILE with the certificates at URL, if they load."""

import ssl
import sys
from datetime import date
from pathlib import Path

import urllib3

url, file = sys.argv[1], Path(sys.argv[2])
try:
    certificates = urllib3.request("GET", url, timeout=20, retries=1).data.decode("ascii")
    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificates)
except (urllib3.exceptions.HTTPError, ssl.SSLError, ValueError) as error:
    sys.exit(f"Got no certificates from {url} ({type(error).__name__}). {file} is unchanged.")
if not file.read_text().endswith(certificates):
    file.write_text(f"# Amazon RDS's certificate authorities, from {url} on {date.today()}.\n{certificates}")
print(f"{file} is current.")
