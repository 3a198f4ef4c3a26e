import boto3
import pytest
from moto import mock_aws

from sendledger.aws.secrets import Secrets
from sendledger.db.connection import parse
from sendledger.errors import SettingsError


@pytest.fixture
def manager():
    with mock_aws():
        client = boto3.client("secretsmanager")
        client.create_secret(Name="login", SecretString='{"username": "a-b", "password": "p@/:%#?", "port": 1}')
        client.create_secret(Name="token", SecretString="first")
        yield client


ENVIRON = {
    "SENDLEDGER_DATABASE_ADDRESS": "localhost:5432/app",
    "SENDLEDGER_DATABASE_LOGIN_ARN": "login",
    "SENDLEDGER_POSTMARK_TOKEN_ARN": "token",
    "SENDLEDGER_RESEND_TOKEN_ARN": "",
    "AWS_ROLE_ARN": "not a secret",
}


def token(secrets):
    return secrets.environ()["SENDLEDGER_POSTMARK_TOKEN"]


def test_login_becomes_a_url_that_verifies_tls(manager):
    address = parse(Secrets(ENVIRON).environ()["SENDLEDGER_DATABASE_URL"])
    assert (address.user, address.password, address.ssl_mode) == ("a-b", "p@/:%#?", "verify-full")


def test_secret_is_read_again_when_old_or_refused(manager):
    young, old = Secrets(ENVIRON), Secrets(ENVIRON, max_age=0)
    assert token(young) == token(old) == "first"
    manager.put_secret_value(SecretId="token", SecretString="second")
    assert (token(young), token(old)) == ("first", "second")
    young.expire()
    assert token(young) == "second"


def test_unreadable_secret_stops_only_a_function_that_never_had_it(manager):
    warm = Secrets(ENVIRON, max_age=0)
    token(warm)
    manager.delete_secret(SecretId="token", ForceDeleteWithoutRecovery=True)
    assert token(warm) == "first"
    with pytest.raises(SettingsError, match=r"Cannot read the secret token \(ResourceNotFoundException\)"):
        token(Secrets(ENVIRON))


def test_malformed_login_is_named_and_not_quoted(manager):
    manager.put_secret_value(SecretId="login", SecretString="hunter2")
    with pytest.raises(SettingsError, match="must be JSON") as refused:
        Secrets(ENVIRON).environ()
    assert "hunter2" not in str(refused.value)
