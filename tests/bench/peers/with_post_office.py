"""Mail through django-post_office and Anymail."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.core.management import call_command


def configure():
    url = urlsplit(os.environ["DATABASE_URL"])
    login = {"USER": url.username, "PASSWORD": url.password, "HOST": url.hostname, "PORT": url.port}
    settings.configure(
        INSTALLED_APPS=["post_office", "anymail"],
        DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": url.path[1:], **login}},
        TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates"}],
        ANYMAIL={"POSTMARK_SERVER_TOKEN": os.environ["POSTMARK_TOKEN"], "POSTMARK_API_URL": os.environ["POSTMARK_URL"]},
        POST_OFFICE={
            "BACKENDS": {"default": "anymail.backends.postmark.EmailBackend"},
            "BATCH_SIZE": 2_000,
            "THREADS_PER_PROCESS": 128,
            "LOG_LEVEL": 1,
        },
    )
    django.setup()


def load(path):
    from post_office import mail

    call_command("migrate", verbosity=0)
    calls = [
        {"recipients": [each["To"]], "sender": each["From"], "subject": each["Subject"], "message": each["TextBody"]}
        for each in json.loads(Path(path).read_text())
    ]
    began = time.perf_counter()
    for start in range(0, len(calls), 2_000):
        mail.send_many(calls[start : start + 2_000])
    print(time.perf_counter() - began)


def work():
    from post_office import mail

    with tempfile.TemporaryDirectory() as folder:
        mail.send_queued_mail_until_done(f"{folder}/lock")


if __name__ == "__main__":
    configure()
    {"load": load, "work": work}[sys.argv[1]](*sys.argv[2:])
