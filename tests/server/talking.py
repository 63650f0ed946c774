"""A real server on the loopback address, and a model over bytes that says what it is told to."""

import re
import socket
import threading
import time
from contextlib import contextmanager

import numpy as np
import openai

import constrain
from constrain.server.app import make_server
from constrain.server.exchange import Service
from support.scripted_models import BYTES, EOS


def parrot(calls=None, pause=0.0):
    """It sets out to write what its prompt has between « and », and chokes on "poison"."""

    def logits(ids):
        prompt, _, output = bytes(ids).partition(b"\0")
        if calls is not None:
            calls.append(prompt.decode())
        if b"poison" in prompt and output:
            raise RuntimeError("choked on /secret/path")
        time.sleep(pause)
        wanted = [*"".join(re.findall("(?s)«(.*?)»", prompt.decode())[-1:]).encode(), EOS]
        scores = np.zeros(len(BYTES))
        scores[[EOS, *b'"}]']] = [9, 8, 7, 6]
        if [*output] == wanted[: len(output)]:
            scores[wanted[len(output)]] = 20
        return scores

    return constrain.FunctionModel(BYTES, logits, encode=lambda text: [*text.encode(), 0], context_length=4000)


@contextmanager
def serving(model, *, api_key=None, batch_size=4, queue=16, body_bytes=1 << 20, decoder=None, **limits):
    """Gives an OpenAI client, with the service as its `service`."""
    service = Service(model, "the-model", constrain.Limits(**limits), batch_size, queue, body_bytes, decoder)
    server = make_server(service, api_key)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with openai.OpenAI(base_url=address, api_key=api_key or "none", max_retries=0) as client:
                client.service = service
                yield client
        finally:
            server.should_exit = True
            thread.join()
    assert service.held == 0


def ask(client, text, **options):
    return client.chat.completions.create(model="the-model", messages=[{"role": "user", "content": text}], **options)


def until(condition):
    """The deadline only keeps a failure from hanging."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
