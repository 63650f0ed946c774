"""`constrain serve`: its options. The extra is imported when it runs."""

import ipaddress
import pkgutil
import socket
import sys
from importlib.util import find_spec
from typing import Annotated

import typer

from constrain.api.job import prepare
from constrain.api.scheduler import DEFAULT_PLACES
from constrain.cli.limits import LimitsOption, read_limits
from constrain.cli.output import model_code, printable, warn
from constrain.cli.task import TemplateOption, load_model, template_options
from constrain.constraints import Text
from constrain.decoders import Decoder
from constrain.errors import ConstraintError, InvalidError

_SCHEMA_BYTES = 1 << 20


def serve_command(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A Hugging Face model id, a folder or a GGUF file.")],
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = 8000,
    api_key: Annotated[str | None, typer.Option(envvar="CONSTRAIN_API_KEY", help="Requests must have it.")] = None,
    name: Annotated[str | None, typer.Option(help="What requests call the model.", show_default="MODEL")] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Choices that share a model call.")] = DEFAULT_PLACES,
    queue: Annotated[int, typer.Option(min=1, help="Choices under way or waiting. More get 429.")] = 128,
    body_bytes: Annotated[int, typer.Option(min=1, help="A larger request gets 413.")] = 16 << 20,
    decoder: Annotated[str | None, typer.Option(metavar="MODULE:NAME", help="A decoder for every request.")] = None,
    device: Annotated[str | None, typer.Option(help="Such as cpu or cuda:1.", show_default="cuda, if any")] = None,
    dtype: Annotated[str | None, typer.Option(help="Such as float32.", show_default="the model's, if native")] = None,
    template_option: TemplateOption = None,
    limits: LimitsOption = None,
) -> None:
    """Serve a model with OpenAI's interface: response_format, tools, regexes and grammars."""
    if missing := [each for each in ("fastapi", "uvicorn", "jinja2", "PIL") if find_spec(each) is None]:
        raise ConstraintError("serve", f"it needs {missing[0]}", "Run: pip install 'constrain-lm[serve]'")
    from constrain.server.app import make_server, run
    from constrain.server.exchange import Service

    if api_key is not None and not api_key.strip():
        raise InvalidError("--api-key", "it is empty", "Give a key, or leave the option out")
    bounds, options = read_limits([f"size={_SCHEMA_BYTES}", *(limits or ())]), template_options(template_option)
    own = None if decoder is None else _imported(decoder)
    with _listener(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if api_key is None and not ipaddress.ip_address(address).is_loopback:
            warn("whoever can reach this address can use the model. Pass --api-key.")
        with model_code():
            loaded = load_model("MODEL", model, device=device, dtype=dtype, template_options=options or None)
            prepare(loaded, Text(), [], decoder=own, limits=bounds)  # No request should wait for the kernels.
        server = make_server(Service(loaded, name or model, bounds, batch_size, queue, body_bytes, own), api_key)
        shown = f"[{address}]" if ":" in address else address
        typer.echo(printable(f"Serving {name or model} at http://{shown}:{port}/v1"), err=True)
        run(server, listener)


def _imported(name: str) -> Decoder:
    remedy = "Name an instance in a module, as in mine:decoder for `decoder = Mbr(8)` in mine.py"
    sys.path.append("")
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidError("--decoder", f"it cannot be imported ({error})", remedy) from None
    if not isinstance(found, Decoder):
        raise InvalidError("--decoder", f"{found!r:.60} is not a decoder", remedy)
    return found


def _listener(host: str, port: int) -> socket.socket:
    """Before the model is loaded, so that a port that is in use is found at once."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        problem = f"{host}:{port} cannot be listened on ({error.strerror})"
        raise InvalidError("--host and --port", problem, "Choose others") from None
