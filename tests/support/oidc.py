"""A local OpenID Connect provider, and a client that signs in through it as a browser would.

with OidcProvider() as provider, Service(tmp_path, variables=provider.get_variables("Clinic")) as service:
    service.create_key("Clinic")  # creates the clinic
    grader_client = provider.create_client(service, "ada", name="Ada Lovelace", roles=["retina-grade"])
"""

import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import get_args

import httpx2

from retina_screening.enums import Role
from tests.support.servers import TIMEOUT_SECONDS, find_free_port, wait_until


def get_oidc_variables(issuer, clinic_name):
    return {
        "RETINA_OIDC_ISSUER": issuer,
        "RETINA_OIDC_CLIENT_ID": "retina",
        "RETINA_OIDC_CLIENT_SECRET": "client-secret",
        "RETINA_OIDC_CLINIC": clinic_name,
        "RETINA_OIDC_ROLES": ";".join(f"{role}=retina-{role}" for role in get_args(Role)),
    }


class OidcProvider:
    """Runs oidc_server.py. The value `retina-ROLE` in the claim `roles` grants that role."""

    def __enter__(self):
        port = find_free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [sys.executable, "-I", Path(__file__).with_name("oidc_server.py"), str(port)]
        with ExitStack() as stack:
            process = stack.enter_context(subprocess.Popen(command))
            stack.callback(process.kill)
            wait_until(lambda: httpx2.get(self.url, trust_env=False), "the provider", httpx2.TransportError)
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._exit_stack.close()

    def get_variables(self, clinic_name):
        """Return the environment variables that enable single sign-on for `clinic_name`."""
        return get_oidc_variables(self.url, clinic_name)

    def open_client(self, service):
        """Return an HTTP client of `service` with an empty cookie jar."""
        limits = httpx2.Limits(max_keepalive_connections=0)
        client = httpx2.Client(base_url=service.url, trust_env=False, timeout=TIMEOUT_SECONDS, limits=limits)
        return self._exit_stack.enter_context(client)

    def authorize(self, client, subject, next_url="/", **claims):
        """Authenticate `subject` at the provider, and return the callback URL that it redirects to."""
        client.post(f"{self.url}/login", json={"sub": subject, **claims}).raise_for_status()
        authorization_url = client.get("/sign-in/oidc", params={"next_url": next_url}).headers["location"]
        return client.get(authorization_url).headers["location"]

    def create_client(self, service, subject, **claims):
        """Return a client with the session cookie and the CSRF token of `subject`."""
        client = self.open_client(service)
        page = client.get(self.authorize(client, subject, **claims), follow_redirects=True)
        assert page.is_success, page.text
        client.headers["X-CSRF-Token"] = re.search(r'name="csrf-token" content="(\w+)"', page.text)[1]
        return client
