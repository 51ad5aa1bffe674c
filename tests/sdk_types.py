"""Holds request bodies, one on each line of standard input, to the types in their makers' SDKs."""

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

TYPES = {
    "anthropic": messages.MessageCreateParamsNonStreaming | messages.MessageCreateParamsStreaming,
    "openai": responses.ResponseCreateParamsNonStreaming | responses.ResponseCreateParamsStreaming,
    "openai_compatible": chat.CompletionCreateParamsNonStreaming
    | chat.CompletionCreateParamsStreaming,
}
GEMINI = {
    "systemInstruction": gemini.Content,
    "contents": gemini.Content,
    "tools": gemini.Tool,
    "toolConfig": gemini.ToolConfig,
    "generationConfig": gemini.GenerationConfig,
}


def fits(value, wanted):
    """Unlike pydantic, this looks into an Iterable at once, and refuses a key that is not declared."""
    origin, arguments = typing.get_origin(wanted), typing.get_args(wanted)
    if isinstance(wanted, typing_extensions.TypeAliasType):
        return fits(value, wanted.__value__)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is dict:
        return isinstance(value, dict) and all(fits(item, arguments[1]) for item in value.values())
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    if typing_extensions.is_typeddict(wanted):
        fields = typing.get_type_hints(wanted, include_extras=True)
        required = {
            name for name, field in fields.items() if typing.get_origin(field) is typing.Required
        }
        has_its_keys = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return has_its_keys and all(fits(item, fields[name]) for name, item in value.items())
    return isinstance(value, wanted)


def check(provider, body):
    if provider == "gemini":
        for name, value in body.items():
            for item in value if isinstance(value, list) else [value]:
                GEMINI[name].model_validate_json(json.dumps(item))
        return
    if provider == "openai_compatible":
        # This one is OpenRouter's, and goes back only to a server that sent it.
        for message in body["messages"]:
            message.pop("reasoning_details", None)
    assert fits(body, TYPES[provider]), f"{provider}: {json.dumps(body)}"
    assert not fits(body | {"unheard_of": 1}, TYPES[provider])


lines = [json.loads(line) for line in sys.stdin]
for line in lines:
    check(line["provider"], line["body"])
print(len(lines), "bodies fit")
