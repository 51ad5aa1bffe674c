"""An OAuth server on Authlib, with a paged API behind it. Usage: oauth_server.py PORT AUTH_METHOD

Its one client is `ap`, whose secret is in the environment variable SECRET.
"""

import os
import sys

from authlib.integrations.flask_oauth2 import AuthorizationServer, ResourceProtector, current_token
from authlib.oauth2.rfc6749 import ClientMixin, TokenMixin
from authlib.oauth2.rfc6749.grants import ClientCredentialsGrant
from authlib.oauth2.rfc6750 import BearerTokenValidator
from flask import Flask, jsonify, request

PORT = int(sys.argv[1])
AUTH_METHOD = sys.argv[2]

os.environ["AUTHLIB_INSECURE_TRANSPORT"] = "1"
tokens = {}


class Client(ClientMixin):
    def get_client_id(self):
        return "ap"

    def check_client_secret(self, client_secret):
        return client_secret == os.environ["SECRET"]

    def check_endpoint_auth_method(self, method, endpoint):
        return method == AUTH_METHOD

    def check_grant_type(self, grant_type):
        return grant_type == "client_credentials"

    def get_allowed_scope(self, scope):
        return scope


class Token(TokenMixin):
    def __init__(self, fields):
        self.fields = fields
        self.revoked = False

    def get_scope(self):
        return self.fields.get("scope", "")

    def is_expired(self):
        return False

    def is_revoked(self):
        return self.revoked


class Grant(ClientCredentialsGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = (AUTH_METHOD,)


class Validator(BearerTokenValidator):
    def authenticate_token(self, token_string):
        return tokens.get(token_string)


def find_client(client_id):
    return Client() if client_id == "ap" else None


def generate_token(*_args, **_options):
    return f"made-up-token-{len(tokens)}"


def save_token(fields, _request):
    tokens[fields["access_token"]] = Token(fields)


app = Flask(__name__)
app.config["OAUTH2_SCOPES_SUPPORTED"] = ["orders", "profile"]
app.config["OAUTH2_ACCESS_TOKEN_GENERATOR"] = generate_token

authorization = AuthorizationServer(app, query_client=find_client, save_token=save_token)
authorization.register_grant(Grant)
protected = ResourceProtector()
protected.register_token_validator(Validator())


@app.post("/token")
def issue_token():
    return authorization.create_token_response()


@app.get("/orders")
@protected("orders")
def orders():
    """Serves three pages. The second revokes the token, and the third echoes the new one."""
    page = int(request.args.get("page", "1"))
    if page == 3:
        return jsonify([page, current_token.fields["access_token"], {"tokens": len(tokens)}])

    if page == 2:
        current_token.revoked = True
    next_url = f"{request.base_url}?page={page + 1}"
    return jsonify([page]), {"Link": f'<{next_url}>; rel="next"'}


if __name__ == "__main__":
    app.run(host="127.0.0.1", port=PORT)
