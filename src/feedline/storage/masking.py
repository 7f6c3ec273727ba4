"""Keeps secrets out of manifests, which are read by whoever can read the data."""

import os
import re
from functools import cached_property

from feedline.base.redaction import redacted, without_secrets
from feedline.fingerprint.value_hasher import Dependencies, unsigned

_MARK = re.compile("\0([0-9]+)\0")
_URL = re.compile(r"[^:/]+(?:::[^:/]+)*://(?:([^?]*)@)?[^?]*(?:\?(.*))?", re.DOTALL)
_SECRET_NAME = re.compile("KEY|SECRET|TOKEN|PASSW|CREDENTIAL|AUTH", re.IGNORECASE)
_MIN_LENGTH = 4


class SecretMasks:
    """Replaces the secrets in a file's name with numbered placeholders, and restores them.

    A number stands for a string that the pipeline holds. A later run with the same key holds the
    same strings, apart from URL signatures, and so can fill in the name with its own.
    """

    def __init__(self, dependencies: Dependencies):
        self.urls = sorted((x for x in dependencies.strings if _has_secrets(x)), key=unsigned)
        """The URLs with secrets that the pipeline holds."""
        self._environment = dict(sorted(dependencies.environment.items()))
        self._literals = sorted(dependencies.literals.difference(self.urls))

    def hide(self, name: str) -> str | None:
        """The masked name, or `None` for a URL with a secret that the pipeline does not hold."""
        if not _has_secrets(name):
            return self._substituted(name, list(self._environment.values()), _MIN_LENGTH)
        if name in self._numbers:
            return self._mark(name)
        found = _URL.fullmatch(name)
        for group in (2, 1) if found else ():
            if found and (secret := found[group]):
                known = [secret] if secret in self._numbers else self._pieces
                hidden = self._substituted(secret, known, 1)
                if re.search(r"[^:=&]", _MARK.sub("", hidden)):
                    return None
                name = name[: found.start(group)] + hidden + name[found.end(group) :]
        return name if found else None

    def reveal(self, masked: str) -> str:
        pieces = self._pieces if "\0" in masked else []
        # In a pipeline with a `key=`, there may be fewer pieces than there were.
        return _MARK.sub(lambda mark: "".join(pieces[int(mark[1]) :][:1]), masked)

    def redact(self, message: str) -> str:
        """Remove secrets from a message that is to be stored, such as a function's warning."""
        for url in self.urls[:100] or [""]:
            message = redacted(message, url)
        secrets = {k: v for k, v in os.environ.items() if _SECRET_NAME.search(k)}
        for name, value in (secrets | self._environment).items():
            message = message.replace(value, f"${name}") if len(value) >= _MIN_LENGTH else message
        return message

    @cached_property
    def _pieces(self) -> list[str]:
        matches = (_URL.fullmatch(url) for url in self.urls)
        parts = [x or "" for found in matches for x in (found.groups() if found else ("", ""))]
        # An f-string's literal holds the separators around a secret too.
        words = [x for text in self._literals for x in re.split(r"[?@]|://", text)]
        return [*self._environment.values(), *words, *self.urls, *parts]

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {piece: number for number, piece in enumerate(self._pieces)}

    def _mark(self, piece: str) -> str:
        return f"\0{self._numbers[piece]}\0"

    def _substituted(self, text: str, pieces: list[str], min_length: int) -> str:
        present = sorted((x for x in pieces if len(x) >= min_length and x in text), key=len)
        pattern = "|".join(map(re.escape, reversed(present)))
        return re.sub(pattern, lambda found: self._mark(found[0]), text) if present else text


def _has_secrets(text: str) -> bool:
    return "://" in text and without_secrets(text) != text
