"""Requests that show what a server's cache supplied, for the model of scripted_model.py."""

import random

from support.server import Server, wait_until

PAGE_TOKENS = 16
PAGE_BYTES = 4096


def serve(model, *flags, timeout=300):
    common = ["--threads", 1, "--enable-prompt-tokens-details", "--kv-offloading-timeout", timeout]
    return Server(model, *common, *flags)


def prompt_of(seed, pages=8):
    """One token more than whole pages, since the last token is always computed."""
    return random.Random(seed).choices(range(ord("a"), ord("z")), k=pages * PAGE_TOKENS + 1)


def ask(server, prompt, **fields):
    """The reply's logprobs, and how many pages were cached."""
    reply = server.complete(prompt, max_tokens=4, temperature=0, logprobs=3, **fields)
    return reply["choices"][0]["logprobs"], reply["usage"]["prompt_tokens_details"]["cached_tokens"] // PAGE_TOKENS


def misses(server, cause):
    return server.metric("kv_connector_misses_total", f'cause="{cause}"')


def settle(server):
    wait_until(lambda: server.metric("kv_connector_pending_pages") == 0, "pages to be stored")
