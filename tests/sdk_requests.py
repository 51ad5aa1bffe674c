"""Compares stipule's requests with what the providers' SDKs send for the same question.

The requests come on standard input, one on each line. The SDKs are given a transport that records
their request and opens no connection.
"""

import json
import sys

import anthropic
import httpx2
import openai
from google import genai
from google.oauth2.credentials import Credentials

TOKEN = "access-token-2"
HEADERS = [
    "authorization",
    "api-key",
    "x-api-key",
    "x-goog-api-key",
    "anthropic-version",
    "content-type",
]


class Recorded(BaseException):
    """Carries a request out of an SDK, past its retries."""

    def __init__(self, request):
        self.request = request


def record(request):
    raise Recorded(request)


def recording_client():
    return httpx2.Client(transport=httpx2.MockTransport(record))


def vertex_gemini(body, streams):
    client = genai.Client(
        vertexai=True,
        project="my-project",
        location="global",
        credentials=Credentials(TOKEN),
        http_options={"api_version": "v1", "httpx_client": recording_client()},
    )
    config = body["generationConfig"] | {
        "systemInstruction": body["systemInstruction"],
        "tools": body["tools"],
    }
    question = {"model": "gemini-3.8-flash", "contents": body["contents"], "config": config}
    if streams:
        list(client.models.generate_content_stream(**question))
    else:
        client.models.generate_content(**question)


def vertex_claude(body, _streams):
    client = anthropic.AnthropicVertex(
        project_id="my-project", region="global", access_token=TOKEN, http_client=recording_client()
    )
    question = {name: value for name, value in body.items() if name != "anthropic_version"}
    client.messages.create(model="claude-sonnet-5-5", **question)


def bedrock(body, _streams):
    client = anthropic.AnthropicBedrockMantle(
        aws_region="us-east-1", api_key=TOKEN, http_client=recording_client()
    )
    client.messages.create(**body)


def azure(body, _streams):
    client = openai.AzureOpenAI(
        base_url="https://my-resource.openai.azure.com/openai/v1",
        api_version="v1",
        azure_ad_token=TOKEN,
        http_client=recording_client(),
    )
    client.responses.create(**body)


SERVICES = {
    "VertexGemini": vertex_gemini,
    "VertexClaude": vertex_claude,
    "Bedrock": bedrock,
    "Azure": azure,
}


def sdk_request(ours):
    try:
        SERVICES[ours["service"]](ours["body"], ours["streams"])
    except Recorded as recorded:
        return recorded.request
    raise AssertionError("the SDK has sent nothing")


def compare(ours):
    theirs = sdk_request(ours)
    address, _, query = str(theirs.url).partition("?")
    assert address == ours["url"], (address, ours["url"])

    # Azure's client always names a version, which the v1 API does not need.
    assert query.removeprefix("api-version=v1") == ours["query"], (query, ours["query"])

    for name in HEADERS:
        expected = theirs.headers.get(name)
        assert ours["headers"].get(name) == expected, (ours["service"], name, expected)

    # Google's API takes each field in either spelling, and its SDK leaves this one in snake case.
    body = json.loads(theirs.content.replace(b"parameters_json_schema", b"parametersJsonSchema"))
    assert body == ours["body"], (body, ours["body"])


requests = [json.loads(line) for line in sys.stdin]
for request in requests:
    compare(request)
print(len(requests), "requests agree")
