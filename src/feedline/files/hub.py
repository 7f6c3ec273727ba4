"""Single requests to the Hugging Face Hub, for `hf://` URLs.

The Hub's own file system lists a file's whole folder to tell its version, and keeps what it has
listed. These requests are about one file, and each range's response names the version it is from.
"""

import contextlib
import posixpath
import re
import urllib.parse
from collections.abc import Iterator
from typing import Any

from feedline.base.errors import InvalidArgumentError
from feedline.base.extras import from_extra
from feedline.files.versions import Stamp

_URL = re.compile(
    r"hf://(?:(?P<type>dataset|space|model)s/)?+(?P<repository>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(?P<path>.*))?",
    re.S,
)
_ALIASES = {"~parquet": "refs/convert/parquet"}
"""DuckDB's and Polars' name for the branch on which the Hub keeps a dataset as Parquet."""


class _StatusError(OSError):
    """A failed request, with the attributes from which retries and messages are decided."""

    def __init__(self, response: Any):
        self.status, self.headers = response.status_code, response.headers
        self.message = response.headers.get("X-Error-Message", "")
        super().__init__(f"HTTP {self.status}")


class HubPath:
    """A file or folder in a repository. The library finds the endpoint and the user's token."""

    def __init__(self, url: str):
        with from_extra("hub", "read hf:// URLs"):
            import huggingface_hub
            import huggingface_hub.utils

        if (parts := _URL.fullmatch(url)) is None:
            raise InvalidArgumentError(
                "expected hf://datasets/OWNER/NAME/PATH, with any revision as in NAME@v1."
            )
        revision = urllib.parse.unquote(parts["revision"] or "main")
        self._hub: Any = huggingface_hub
        self._path = (parts["path"] or "").strip("/")
        self._repository = {
            "repo_id": parts["repository"],
            "repo_type": parts["type"] or "model",
            "revision": _ALIASES.get(revision, revision),
        }

    def stamp(self) -> Stamp:
        """The version is a hash of the contents, so commits to other files leave it alone."""
        with self._translated():
            found = self._hub.get_hf_file_metadata(self._address())
        return Stamp(found.size, found.etag)

    def read(self, start: int, stop: int) -> tuple[bytes, str]:
        """The bytes of a range, and the version that they are from."""
        headers = self._hub.utils.build_hf_headers()
        headers |= {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        timeout = self._hub.constants.HF_HUB_DOWNLOAD_TIMEOUT
        with self._translated():
            response = self._hub.get_session().get(
                self._address(), headers=headers, follow_redirects=True, timeout=timeout
            )
            self._hub.utils.hf_raise_for_status(response)
        place = response.headers.get("Content-Range", "")
        if response.status_code == 206 and not place.startswith(f"bytes {start}-"):
            raise OSError(f"the server sent {place}")
        # The Hub names the version of a large file as it redirects to where that is stored.
        tags = [x.headers.get("X-Linked-Etag") for x in (*response.history, response)]
        tag = next(filter(None, tags), response.headers.get("ETag", ""))
        return response.content, tag.removeprefix("W/").strip('"')

    def entries(self) -> dict[str, bool]:
        with self._translated():
            found = self._hub.HfApi().list_repo_tree(path_in_repo=self._path, **self._repository)
            return {posixpath.basename(x.path): not hasattr(x, "size") for x in found}

    def _address(self) -> str:
        if not self._path:
            raise FileNotFoundError("A repository is no file.")
        return str(self._hub.hf_hub_url(filename=self._path, **self._repository))

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except self._hub.errors.HfHubHTTPError as error:
            if error.response.status_code == 404:
                raise FileNotFoundError(self._path) from None
            raise _StatusError(error.response) from None
        except self._hub.errors.OfflineModeIsEnabled:
            raise InvalidArgumentError(
                "hf:// URLs can't be read with HF_HUB_OFFLINE set."
            ) from None
