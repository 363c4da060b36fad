"""Following redirects. aiohttp's own way respells a signed URL, and sends a user's headers on to any server."""

from typing import Any

MAX_REDIRECTS = 10
REDIRECTS = (301, 302, 303, 307, 308)
CREDENTIALS = ("auth", "cookies", "headers")


def with_credentials_per_request(options: dict[str, Any]) -> dict[str, Any]:
    """Move credentials out of `client_kwargs`, because a session sends its own to every server."""
    options, session = dict(options), dict(options.get("client_kwargs") or {})
    if auth := session.pop("auth", None):
        options.setdefault("auth", auth)
    for key in ("cookies", "headers"):
        options[key] = dict(session.pop(key, None) or {}) | dict(options.get(key) or {})
    return options | {"client_kwargs": session}


async def get(session: Any, address: str, own_headers: dict[str, str], options: dict[str, Any]) -> Any:
    """Follow the redirects, and return the last response. Only the first origin gets the credentials in `options`."""
    url, follows = _as_spelt(address), options.get("allow_redirects", True)
    for _ in range((options.get("max_redirects") or MAX_REDIRECTS) + 1):
        headers = options.get("headers", {}) | own_headers
        response = await session.get(url, **options | {"headers": headers, "allow_redirects": False})
        if not (follows and response.status in REDIRECTS and "Location" in response.headers):
            return response
        response.release()
        source, url = url, url.join(_as_spelt(response.headers["Location"]))
        if url.scheme not in ("http", "https"):
            raise ValueError("the server redirects to a URL that is not HTTP")
        is_same = is_same_server(source, url)
        if is_same and source.user and not url.user:
            url = url.with_user(source.user).with_password(source.password)
        dropped = ("params",) if is_same else ("params", *CREDENTIALS)
        options = {key: value for key, value in options.items() if key not in dropped}
    raise ValueError("the server redirects too many times")


def is_same_server(source: Any, target: Any) -> bool:
    """Tell whether the target has the same origin, or only moves from HTTP to HTTPS on the standard ports."""
    before, after = (source.scheme, source.port), (target.scheme, target.port)
    is_upgrade = (before, after) == (("http", 80), ("https", 443))
    return bool(source.host.lower() == (target.host or "").lower() and (before == after or is_upgrade))


def _as_spelt(address: str) -> Any:
    """Parse a URL without quoting it anew, since a signed one must be sent as it was signed."""
    from yarl import URL

    return URL(address, encoded=address.isascii() and " " not in address)
