"""Signs requests and verifies a notice with the libraries of Standard Webhooks, Stripe and Slack.

`send SECRET URL` posts a delivery to each webhook of a server, twice.
`verify SECRET` reads a request as `{headers, body}`, and prints its body if it is authentic.
"""

import json
import sys
import urllib.request
from datetime import UTC, datetime

import stripe
from slack_sdk.signature import SignatureVerifier
from standardwebhooks import Webhook


def standard_headers(secret, body, now):
    return {
        "webhook-id": "msg_1",
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign("msg_1", now, body),
    }


def stripe_headers(secret, body, now):
    header = stripe.WebhookSignature.generate_signature_header(body, secret, int(now.timestamp()))
    return {"Stripe-Signature": header}


def slack_headers(secret, body, now):
    timestamp = str(int(now.timestamp()))
    signature = SignatureVerifier(secret).generate_signature(timestamp=timestamp, body=body)
    return {"X-Slack-Request-Timestamp": timestamp, "X-Slack-Signature": signature}


def send(secret, url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    signers = {"standard": standard_headers, "stripe": stripe_headers, "slack": slack_headers}

    for name, sign in signers.items():
        event = {"id": "evt_1", "event_id": "Ev1", "from": f"{name} ✓"}
        body = json.dumps(event, indent=2, ensure_ascii=False)
        for _ in range(2):
            headers = sign(secret, body, datetime.now(UTC))
            headers["Content-Type"] = "application/json"
            request = urllib.request.Request(f"{url}/hooks/{name}", body.encode(), headers)
            opener.open(request).close()


def verify(secret):
    request = json.load(sys.stdin)
    print(json.dumps(Webhook(secret).verify(request["body"], request["headers"])))


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    {"send": send, "verify": verify}[command](*arguments)
