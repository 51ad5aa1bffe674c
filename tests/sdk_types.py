"""Validates request bodies against the types in the providers' SDKs.

The bodies come on standard input, one on each line.
"""

import collections.abc
import json
import sys
import types
import typing

import typing_extensions
from anthropic.types import message_create_params as messages
from google.genai import types as gemini
from openai.types.chat import completion_create_params as chat
from openai.types.responses import response_create_params as responses

REQUEST_TYPES = {
    "anthropic": messages.MessageCreateParamsNonStreaming | messages.MessageCreateParamsStreaming,
    "openai": responses.ResponseCreateParamsNonStreaming | responses.ResponseCreateParamsStreaming,
    "openai_compatible": (
        chat.CompletionCreateParamsNonStreaming | chat.CompletionCreateParamsStreaming
    ),
}
GEMINI_FIELD_TYPES = {
    "systemInstruction": gemini.Content,
    "contents": gemini.Content,
    "tools": gemini.Tool,
    "toolConfig": gemini.ToolConfig,
    "generationConfig": gemini.GenerationConfig,
}


def fits(value, expected):
    """Returns whether a value has a type.

    Unlike pydantic, this looks into an Iterable at once, and refuses a key that is not declared.
    """
    origin = typing.get_origin(expected)
    arguments = typing.get_args(expected)

    if isinstance(expected, typing_extensions.TypeAliasType):
        return fits(value, expected.__value__)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is dict:
        _, item_type = arguments
        return isinstance(value, dict) and all(fits(item, item_type) for item in value.values())
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    if typing_extensions.is_typeddict(expected):
        return fits_typed_dict(value, expected)
    return isinstance(value, expected)


def fits_typed_dict(value, expected):
    if not isinstance(value, dict):
        return False

    fields = typing.get_type_hints(expected, include_extras=True)
    for name, field in fields.items():
        if typing.get_origin(field) is typing.Required and name not in value:
            return False
    return all(name in fields and fits(item, fields[name]) for name, item in value.items())


def check_gemini(body):
    for name, value in body.items():
        items = value if isinstance(value, list) else [value]
        for item in items:
            GEMINI_FIELD_TYPES[name].model_validate_json(json.dumps(item))


def check(provider, body):
    if provider == "gemini":
        check_gemini(body)
        return

    if provider == "openai_compatible":
        # This field is OpenRouter's, and goes back only to a server that sent it.
        for message in body["messages"]:
            message.pop("reasoning_details", None)

    assert fits(body, REQUEST_TYPES[provider]), f"{provider}: {json.dumps(body)}"
    # This shows that `fits` is able to fail.
    assert not fits(body | {"unheard_of": 1}, REQUEST_TYPES[provider])


requests = [json.loads(line) for line in sys.stdin]
for request in requests:
    check(request["provider"], request["body"])
print(len(requests), "bodies fit")
