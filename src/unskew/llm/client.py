"""Requests to an endpoint that speaks OpenAI's chat API."""

import os
import re
import threading
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from unskew.errors import UnskewError, first_line, require_extra

_RETRIES = 6
_TIMEOUT_SECONDS = 300
_CONTENT_FILTERS = ("content_filter", "content_policy_violation", "moderation_blocked")
_FEWER_TOP_LOG_PROBS = 5


class Filtered(Exception):
    """The endpoint's content filter rejected a request."""


def without_credentials(endpoint: str) -> str:
    """The address with no user, password or query, so that it may be shown and stored."""
    try:
        address = urlsplit(endpoint)
    except ValueError:
        address = urlsplit("")
    if address.scheme not in ("http", "https") or not address.hostname:
        raise UnskewError("The endpoint must be an address such as http://localhost:8000/v1.")
    return f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path.rstrip('/')}"


class Client:
    """Threads may share it. With `private`, a request follows no redirect, and no proxy gets it unencrypted."""

    def __init__(self, model: str, endpoint: str, *, private: bool = False) -> None:
        require_extra("openai", "llm", "An endpoint")
        import openai

        address = urlsplit(without_credentials(endpoint))
        # OpenAI's key and account go to OpenAI alone. Left to itself, the client would send them to any address.
        is_openai = (address.scheme, address.hostname) == ("https", "api.openai.com")
        self._key = os.environ.get("UNSKEW_API_KEY") or (is_openai and os.environ.get("OPENAI_API_KEY")) or "no-key"
        omitted: dict[str, Any] = dict.fromkeys(
            () if is_openai else ("OpenAI-Organization", "OpenAI-Project"), openai.Omit()
        )
        http = openai.DefaultHttpxClient(
            follow_redirects=not private, trust_env=not private or address.scheme == "https"
        )
        # The client retries with back-off, and waits as long as a rate limit's Retry-After asks.
        self._client = openai.OpenAI(
            base_url=endpoint, api_key=self._key, max_retries=_RETRIES, timeout=_TIMEOUT_SECONDS,
            default_headers=omitted, http_client=http,
        )  # fmt: skip
        self._model, self._host, self._lock = model, address.hostname, threading.Lock()
        self.refused: dict[str, int] = {}
        """For each setting, how many of its forms the endpoint does not take."""

    def complete(self, content: Any, settings: Mapping[str, Any]) -> Any:
        """One user message's completion. A setting that is refused gives way to its next form, or is left out."""
        import openai

        with self._lock:
            refused = dict(self.refused)
        while True:
            forms = {name: _forms(name, value)[refused.get(name, 0) :] for name, value in settings.items()}
            sent = {name: left[0] for name, left in forms.items() if left}
            try:
                completion = self._client.chat.completions.create(
                    model=self._model,
                    messages=[{"role": "user", "content": content}],
                    **{key: value for form in sent.values() for key, value in form.items()},
                )
            except openai.APIResponseValidationError:
                raise ValueError("The reply is no chat completion.") from None  # one of MALFORMED, as in older clients
            except openai.APIError as error:
                if error.code in _CONTENT_FILTERS:
                    raise Filtered from None
                if not (sent and isinstance(error, openai.BadRequestError | openai.UnprocessableEntityError)):
                    raise self._failure(error) from None  # the cause holds the request, and so the key
                named = (name for name, form in sent.items() if any(_names(key, str(error)) for key in form))
                blamed = next(named, next(iter(sent)))
                refused[blamed] = refused.get(blamed, 0) + 1
            else:
                with self._lock:  # only now, since a request can also be wrong in itself
                    self.refused |= refused
                return completion

    def close(self) -> None:
        self._client.close()

    def _failure(self, error: Exception) -> UnskewError:
        if 300 <= getattr(error, "status_code", 0) < 400:
            return UnskewError(
                f"The endpoint at {self._host} redirects to another address, and images go only to the one that you "
                "name. Give the final address."
            )
        return UnskewError(
            f"The endpoint at {self._host} failed ({first_line(error).replace(self._key, '***')}). Check its address, "
            "the model's name and UNSKEW_API_KEY. What was written so far is saved."
        )


def _forms(name: str, value: Any) -> list[dict[str, Any]]:
    if name == "top_logprobs":
        return [{"logprobs": True, name: count} for count in (value, _FEWER_TOP_LOG_PROBS)]
    return [{name: value}, *([{"max_completion_tokens": value}] if name == "max_tokens" else [])]


def _names(setting: str, message: str) -> bool:
    return re.search(rf"(?<![a-z\\]){setting}(?![a-z])", message) is not None


def text_of(choice: Any) -> str:
    content = choice.message.content or ""
    if isinstance(content, list):  # in parts, of which the reasoning is one
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    return str(content)


MALFORMED = (ValueError, AttributeError, LookupError, TypeError)
"""What reading a reply raises if it is no chat completion."""
