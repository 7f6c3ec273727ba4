"""Removes passwords, tokens and signatures from URLs before the URLs are shown or stored."""

import re
import urllib.parse

# What precedes the last `@` of the authority, or else a password with an unescaped `/` or `?`.
_CREDENTIALS = re.compile(r"(?<=://)(?:[^/?\s]*@|[^/?@:\s\[]+:(?!\d+[/?])[^@\s]*@)")
_AZURE_CONTAINER = re.compile(r"(?:abfss?|wasbs?)://[^/:@]*@[^/@]*(?:[/?]|$)")
_URL_IN_TEXT = re.compile(r"""[A-Za-z][\w+.-]{0,30}://(?:[^\s@]*@)?[^\s'"]*""")
_MIN_SECRET_LENGTH = 6  # Shorter values, such as `http` or `true`, also occur in ordinary text.
_PUBLIC_OPTIONS = ("region", "endpoint_override")


def without_secrets(name: str) -> str:
    """A URL without its user, password and query string. A local path is returned unchanged.

    >>> without_secrets("s3://key:secret@bucket/a.csv?region=eu-west-1")
    's3://bucket/a.csv'
    """
    if "://" not in name:
        return name
    if not _AZURE_CONTAINER.match(name):
        name = _CREDENTIALS.sub("", name)
    return name.partition("?")[0]


def redacted(text: str, url: str = "") -> str:
    """`text` with the secrets removed from every URL, and the secrets of `url` masked anywhere."""
    text = text.replace(url, without_secrets(url))
    text = _URL_IN_TEXT.sub(lambda found: without_secrets(found[0]), text)
    for secret in sorted(_secrets_of(url), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def _secrets_of(url: str) -> set[str]:
    """A URL's secrets, both percent-encoded and decoded, since a server may quote either form."""
    options = (option.partition("=") for option in url.partition("?")[2].split("&"))
    values = [value or key for key, _, value in options if key not in _PUBLIC_OPTIONS]
    values += [part for found in _CREDENTIALS.findall(url) for part in found[:-1].split(":", 1)]
    spellings = {*values, *map(urllib.parse.unquote, values)}
    public = without_secrets(url)
    return {x for x in spellings if len(x) >= _MIN_SECRET_LENGTH and x not in public}
