"""Settings only: all of each protocol is its maker's client's."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def stay_on_loopback(event: str, args: tuple[Any, ...]) -> None:
    """Stops any look-up of another host before it is made."""
    if event == "socket.getaddrinfo" and args[0] != "127.0.0.1":
        raise OSError(f"{args[0]} is not loopback")


sys.addaudithook(stay_on_loopback)

from azure.containerregistry._exchange_client import ACRExchangeClient
from azure.core.exceptions import ClientAuthenticationError
from azure.identity import ClientAssertionCredential
from google.auth import identity_pool
from google.auth.exceptions import OAuthError
from google.auth.transport.requests import Request

SETTINGS: dict[str, str] = json.loads(os.environ["SETTINGS"])
URL: str = SETTINGS["url"]


def google(file: str, account: str | None = None) -> str:
    credentials = identity_pool.Credentials(
        audience=SETTINGS["provider"],
        subject_token_type="urn:ietf:params:oauth:token-type:jwt",
        token_url=f"{URL}/v1/token",
        credential_source={"file": file},
        service_account_impersonation_url=account and f"{URL}/v1/projects/-/serviceAccounts/{account}:generateAccessToken",
        scopes=["https://www.googleapis.com/auth/cloud-platform"],
    )
    credentials.refresh(Request())
    return credentials.token


def entra(file: str) -> ClientAssertionCredential:
    return ClientAssertionCredential(
        SETTINGS["tenant"], SETTINGS["client"], Path(file).read_text, authority=URL, disable_instance_discovery=True
    )


def refusal(attempt: Callable[[], object]) -> str:
    try:
        attempt()
    except (OAuthError, ClientAuthenticationError) as error:
        return str(error)
    return "it was accepted"


VAULT: str = "https://vault.azure.net/.default"
registry = ACRExchangeClient(URL, entra("azure.jwt"), credential_scopes=["https://containerregistry.azure.net/.default"])
answers: dict[str, object] = {
    "google": google("google.jwt"),
    "impersonated": google("google.jwt", SETTINGS["account"]),
    "entra": entra("azure.jwt").get_token(VAULT).token,
    "acr": registry.get_refresh_token(SETTINGS["registry"]),
    "refusals": [refusal(lambda: google("azure.jwt")), refusal(lambda: entra("google.jwt").get_token(VAULT))],
}
print(json.dumps(answers))
