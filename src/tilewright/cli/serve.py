"""`tilewright serve`."""

import argparse
import ipaddress
import json
import os
import socket
from typing import Any

from tilewright.cli.models import add_model_options, load_model
from tilewright.cli.output import printable

HELP = "Serve models over HTTP, to OpenAI's clients."

_KEY_VARIABLE = "TILEWRIGHT_API_KEY"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", metavar="MODEL", nargs="+", help="a name on Hugging Face, a folder, or a .gguf file")
    add_model_options(parser)
    parser.add_argument(
        "--host", metavar="H", default="127.0.0.1", help="any but loopback needs a key (default: %(default)s)"
    )
    parser.add_argument("--port", metavar="P", type=int, default=8000, help="0 takes a free one (default: %(default)s)")
    parser.add_argument("--api-key", metavar="K", help=f"what clients must send (default: ${_KEY_VARIABLE}, or none)")
    parser.add_argument(
        "--cache-mib", metavar="N", type=int, default=2048, help="for each decoder's caches (default: %(default)s)"
    )


def run(args: argparse.Namespace) -> None:
    from tilewright.models import Decoder
    from tilewright.models.extra import needed

    api_key = _api_key(args.api_key)
    if args.cache_mib < 0:
        raise ValueError(f"--cache-mib is {args.cache_mib}; it cannot be negative")
    family, address = _address(args.host, args.port)
    is_local = ipaddress.ip_address(address[0]).is_loopback
    if not is_local and api_key is None:
        raise ValueError(f"other machines can reach {args.host}, so it needs --api-key or {_KEY_VARIABLE}")
    app = needed("tilewright.serve.app", extra="serve")

    with socket.create_server(address, family=family) as listener:  # a port that is taken is found before a download
        models = {name: load_model(name, args) for name in dict.fromkeys(args.models)}
        for model in models.values():
            if isinstance(model, Decoder):
                model.cache_budget = args.cache_mib << 20
        host, port = listener.getsockname()[:2]
        url = f"http://[{host}]:{port}/v1" if family == socket.AF_INET6 else f"http://{host}:{port}/v1"
        line = (
            json.dumps({"url": url, "models": list(models)})
            if args.json
            else printable(f"Serving {', '.join(models)} at {url}")
        )
        app.run(app.application(models, api_key, is_local=is_local), listener, lambda: print(line, flush=True))


def _api_key(given: str | None) -> str | None:
    """An empty one is most likely a variable that was not set, and must not leave the server open."""
    key = os.environ.get(_KEY_VARIABLE) if given is None else given
    if key is not None and not (key and key.isascii() and key.isprintable() and key == key.strip()):
        raise ValueError("the API key must not be empty, and must be printable ASCII with no space at either end")
    return key


def _address(host: str, port: int) -> tuple[socket.AddressFamily, Any]:
    """IPv4 if the name has it, which every client can reach."""
    if not 0 <= port < 2**16:
        raise ValueError(f"--port is {port}; it must be from 0 to 65535")
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise ValueError(f"--host {host!r} is no address: {error}") from None
    family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, address
