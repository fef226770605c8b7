"""From the parameters of a request for text to the arguments of `Decoder.stream`."""

import json
import math
from dataclasses import dataclass
from typing import Any

from tilewright.models.config import Config
from tilewright.models.ledger import Ledger
from tilewright.serve import limits
from tilewright.serve.errors import Refusal
from tilewright.serve.tools import OPENING, CallReader, schema_of_call

_PARAMETERS = Ledger(
    harmless={r"user|metadata|safety_identifier|prompt_cache_\w+|service_tier": "it is for the running of a service"},
    refused={
        **dict.fromkeys(("store", "echo", "top_logprobs"), (0,)),
        "best_of": [1],
        "modalities": [["text"]],
        "suffix": [""],
    },
)
_FIELDS = Ledger(refused={"function_call": (), "audio": ()}, allows_strays=True)  # of a message; templates read others
_NUMBERS = ("top_k", "top_p", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty", "seed")
_ROLES = {"developer": "system", **{role: role for role in ("system", "user", "assistant", "tool")}}
_NO_ARGUMENTS = {"type": "object", "additionalProperties": False}
_BAN = -100  # OpenAI's least bias


@dataclass
class Order:
    """One request's answers. Each prompt is a text, ids or messages, and gets `copies` of them."""

    prompts: list[Any]
    copies: int
    options: dict[str, Any]
    is_streamed: bool
    streams_usage: bool
    reading: dict[str, Any] | None = None  # the arguments of a `CallReader`, if tools may be called

    def arguments(self) -> list[tuple[Any, dict[str, Any]]]:
        seed = self.options.get("seed")
        seeds = [None if seed is None else (seed + copy) % 2**64 for copy in range(self.copies)]
        return [(prompt, self.options | {"seed": seed}) for prompt in self.prompts for seed in seeds]

    def new_reader(self) -> CallReader | None:
        return None if self.reading is None else CallReader(**self.reading)


def completion_order(parameters: Config) -> Order:
    given = parameters.get("prompt", (str, list))
    prompts = [given] if isinstance(given, str) or (given and isinstance(given[0], int)) else given
    if not prompts or not all(isinstance(prompt, str) or _is_ids(prompt) for prompt in prompts):
        raise parameters.error("prompt must be a text, a list of token ids, or a list of either")
    order = _order(parameters, prompts, max_tokens=parameters.get("max_tokens", int, 16))
    order.options["logprobs"] = _rivals(parameters, "logprobs", None)
    parameters.account(_PARAMETERS)
    return order


def chat_order(parameters: Config, max_length: int, template: str) -> Order:
    given = parameters.get("messages", list)
    if len(given) > limits.MESSAGES:
        raise Refusal(413, f"that is {len(given)} messages, and a request may have {limits.MESSAGES}")
    messages = [_message(parameters, each) for each in given]
    max_tokens = parameters.get("max_completion_tokens", int, parameters.get("max_tokens", int, max_length))
    order = _order(parameters, [messages], max_tokens)
    if parameters.flag("logprobs", False):
        order.options["logprobs"] = _rivals(parameters, "top_logprobs", 0)
    order.options["template_options"] = parameters.get("chat_template_kwargs", dict, None)
    order.options["schema"] = _schema(parameters.section("response_format"))
    _add_tools(order, parameters, template)
    if "web_search_options" in parameters:  # even an empty object asks for a search
        raise parameters.error("web_search_options is not supported")
    parameters.account(_PARAMETERS)
    return order


def _order(parameters: Config, prompts: list[Any], max_tokens: int) -> Order:
    copies = parameters.size("n", 1)
    if len(prompts) * copies > limits.ANSWERS:
        raise Refusal(413, f"that is {len(prompts) * copies} answers, and a request may have {limits.ANSWERS}")
    stop = parameters.get("stop", (str, list), None)
    if len(json.dumps(stop, ensure_ascii=False)) > limits.STOP_CHARACTERS:
        raise Refusal(413, f"stop may have {limits.STOP_CHARACTERS} characters in all")
    options = {name: parameters.get(name, int if name == "seed" else (int, float), None) for name in _NUMBERS}
    options |= {"max_tokens": max_tokens, "stop": stop, "temperature": parameters.number("temperature", 1.0)}
    if options["top_p"] == 0:  # which OpenAI takes for the likeliest token alone
        options |= {"top_p": 1, "top_k": 1}
    options["logit_bias"] = _biases(parameters.section("logit_bias"))
    streaming = parameters.section("stream_options")
    streams_usage = streaming.flag("include_usage", False)
    streaming.account(Ledger(refused={"include_obfuscation": [False]}))
    return Order(prompts, copies, options, parameters.flag("stream", False), streams_usage)


def _is_ids(prompt: Any) -> bool:
    return isinstance(prompt, list) and bool(prompt) and all(type(token) is int for token in prompt)


def _rivals(parameters: Config, name: str, default: int | None) -> int | None:
    count: int | None = parameters.get(name, int, default)
    if count is not None and not 0 <= count <= limits.TOP_LOGPROBS:
        raise parameters.error(f"{name} must be from 0 to {limits.TOP_LOGPROBS}")
    return count


def _biases(biases: Config) -> dict[int, float]:
    if not all(token.isdecimal() for token in biases):
        raise biases.error("each key must be a token's id")
    given = {int(token): biases.get(token, (int, float)) for token in biases}
    return {token: -math.inf if bias <= _BAN else bias for token, bias in given.items()}


def _message(parameters: Config, given: Any) -> dict[str, Any]:
    """As templates take it: they want the arguments of a call as an object, which OpenAI sends as text."""
    if not isinstance(given, dict):
        raise parameters.error("each of messages must be an object")
    fields = Config(f"{parameters.name}, in a message", given)
    role = _ROLES[fields.choice("role", _ROLES)]
    content = fields.get("content", (str, list)) if role != "assistant" or "content" in fields else ""
    fields.account(_FIELDS)
    for call in fields.get("tool_calls", list, []):
        match call:
            case {"function": {"arguments": str(text)} as function}:
                try:
                    function["arguments"] = json.loads(text or "{}")
                except (ValueError, RecursionError):
                    raise fields.error("the arguments of a tool call are not JSON") from None
    return given | {"role": role, "content": content}


def _schema(layout: Config) -> dict[str, Any] | None:
    kind = layout.choice("type", ("text", "json_object", "json_schema"), "text")
    schema = {"type": "object"} if kind == "json_object" else None
    if kind == "json_schema":
        schema = layout.section("json_schema").get("schema", dict)
    layout.account(Ledger())  # or a schema in another place would be passed over
    return schema


def _add_tools(order: Order, parameters: Config, template: str) -> None:
    """A call that is demanded is held to its function's schema. Otherwise the model writes what it likes."""
    tools = parameters.get("tools", list, [])
    choice = parameters.get("tool_choice", (str, dict), "auto")
    is_single = not parameters.flag("parallel_tool_calls", True)
    functions = dict(map(_function, tools))
    match choice:
        case "none":
            return
        case "auto":
            demanded = None
        case "required" if functions:
            demanded = functions
        case {"type": "function", "function": {"name": str(name)}} if name in functions:
            demanded = {name: functions[name]}
        case _:
            raise parameters.error('tool_choice must be "none" or "auto", or with tools "required" or one of them')
    if not tools:
        return
    if OPENING not in template:
        raise parameters.error(f"tools is not supported for this model, whose template writes no {OPENING}")
    if order.options["schema"] is not None:  # which would rule every call out
        raise parameters.error('response_format can go with tools only if tool_choice is "none"')
    order.options |= {"tools": tools} | ({"schema": schema_of_call(demanded)} if demanded else {})
    order.reading = {"is_bare": bool(demanded), "is_single": is_single}


def _function(tool: Any) -> tuple[str, dict[str, Any]]:
    """Its name, and the schema of its arguments."""
    match tool:
        case {"type": "function", "function": {"name": str(name)} as function}:
            return name, Config("the request, in a tool", function).get("parameters", dict, _NO_ARGUMENTS)
    raise ValueError('each of tools must be {"type": "function", "function": {"name": ...}}')
