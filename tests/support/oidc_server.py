"""Django OAuth Toolkit as an OpenID Connect provider: `python oidc_server.py PORT`.

It shares no code with Authlib, and verifies the client secret and the PKCE challenge.
"""

import json
import sys
from wsgiref.simple_server import make_server

from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import include, path
from jwcrypto.jwk import JWK

APPLICATIONS = ["auth", "contenttypes", "sessions"]
claims_by_subject = {}
urlpatterns = []


def log_in(request):
    """Authenticate the browser as the subject of the claims in the request's body."""
    from django.contrib import auth

    claims = json.loads(request.body)
    claims_by_subject[claims["sub"]] = claims
    auth.login(request, auth.get_user_model().objects.get_or_create(username=claims["sub"])[0])
    return HttpResponse()


def create_validator_class():
    from oauth2_provider.oauth2_validators import OAuth2Validator

    class Validator(OAuth2Validator):
        oidc_claim_scope = None

        def get_additional_claims(self, request):
            return claims_by_subject[request.user.username]

        def validate_redirect_uri(self, client_id, redirect_uri, *_args, **_kwargs):
            """Accept any port, because the service starts after the provider."""
            return redirect_uri.startswith("http://127.0.0.1:") and redirect_uri.endswith("/oidc/callback")

    return Validator


def run_provider(port):
    settings.configure(
        SECRET_KEY="test",
        ALLOWED_HOSTS=["127.0.0.1"],
        ROOT_URLCONF=__name__,
        INSTALLED_APPS=[*(f"django.contrib.{name}" for name in APPLICATIONS), "oauth2_provider"],
        MIGRATION_MODULES=dict.fromkeys([*APPLICATIONS, "oauth2_provider"]),
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
        PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
        ],
        OAUTH2_PROVIDER={
            "OIDC_ENABLED": True,
            "OIDC_RSA_PRIVATE_KEY": JWK.generate(kty="RSA", size=2048).export_to_pem(True, None).decode(),
            "OAUTH2_VALIDATOR_CLASS": f"{__name__}.Validator",
            "SCOPES": dict.fromkeys(["openid", "profile", "email"], ""),
        },
    )
    application = get_wsgi_application()
    # These modules import models, which requires the configured settings.
    from oauth2_provider.models import Application

    globals()["Validator"] = create_validator_class()
    urlpatterns.extend([path("login", log_in), path("", include("oauth2_provider.urls"))])
    call_command("migrate", run_syncdb=True, verbosity=0)
    Application.objects.create(
        client_id="retina",
        client_secret="client-secret",
        client_type="confidential",
        authorization_grant_type="authorization-code",
        algorithm="RS256",
        skip_authorization=True,
    )
    make_server("127.0.0.1", port, application).serve_forever()


if __name__ == "__main__":
    run_provider(int(sys.argv[1]))
