"""The sandbox's own client for the API server. It shares no code with the function's."""

import copy
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import urllib3

from lastcall_sandbox.errors import SandboxError

Json = dict[str, Any]


class RefusedError(SandboxError):
    """The API server answered with an HTTP error status."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"The API server answered {status}: {text}")
        self.status = status
        self.message = text  # What a client prints.
        with suppress(ValueError, KeyError, TypeError):
            self.message = json.loads(text)["message"]


def collection(api_version: str, kind: str, namespace: str | None = None) -> str:
    """Returns the API path that lists a kind, in one namespace or in all."""
    root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
    name = kind.lower()
    plural = f"{name[:-1]}ies" if name.endswith("cy") else name + ("es" if name[-1] == "s" else "s")
    return f"{root}/namespaces/{namespace}/{plural}" if namespace else f"{root}/{plural}"


def path_of(manifest: Json) -> str:
    """Returns the API path of the object that the manifest describes."""
    metadata = manifest["metadata"]
    folder = collection(manifest["apiVersion"], manifest["kind"], metadata.get("namespace"))
    return f"{folder}/{metadata['name']}"


class Admin:
    """A client for the API server with the rights of a cluster administrator."""

    def __init__(self, url: str, ca_file: Path, token: str) -> None:
        self._url = url
        self._headers = {"Authorization": f"Bearer {token}"}
        self._pool = urllib3.PoolManager(ca_certs=str(ca_file), maxsize=16, retries=False)

    def as_user(self, name: str) -> "Admin":
        """Returns a client with the same rights, which admission webhooks see under this name."""
        other = copy.copy(self)
        impersonation = {"Impersonate-User": name, "Impersonate-Group": "system:masters"}
        other._headers = self._headers | impersonation
        return other

    def request(self, method: str, path: str, body: Json | None = None, **query: str) -> Json:
        response = self.open(method, path, body, query, timeout=60)
        reply: Json = json.loads(response.data)
        return reply

    def open(
        self,
        method: str,
        path: str,
        body: Json | None,
        query: dict[str, str],
        timeout: float | None,
    ) -> urllib3.BaseHTTPResponse:
        kind = "merge-patch+json" if method == "PATCH" else "json"
        response = self._pool.request(
            method,
            f"{self._url}{path}?{urlencode(query)}",
            body=None if body is None else json.dumps(body),
            headers={**self._headers, "Content-Type": f"application/{kind}"},
            timeout=timeout,
            preload_content=False,
        )
        if response.status >= 300:
            raise RefusedError(response.status, response.data.decode())
        return response

    def attempt(self, method: str, path: str, body: Json | None = None) -> Json | None:
        """Makes a request, and returns None if the object is gone, changed or replaced."""
        try:
            return self.request(method, path, body)
        except RefusedError as error:
            if error.status in (404, 409) or (error.status == 422 and "uid" in str(error).lower()):
                return None
            raise

    def create(self, manifest: Json) -> Json:
        namespace = manifest["metadata"].get("namespace")
        return self.request(
            "POST", collection(manifest["apiVersion"], manifest["kind"], namespace), manifest
        )

    def items(self, path: str, **query: str) -> list[Json]:
        return list(self.request("GET", path, None, **query)["items"])

    def remove_now(self, pod: Json) -> None:
        """Deletes this very pod, by UID, with no grace period."""
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        self.attempt("DELETE", pod_path(pod), options)


def pod_path(pod: Json) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


class Watch:
    """A live copy of a collection, by UID.

    Each of `listeners` is called with a changed object, and whether it was deleted.
    """

    def __init__(self, admin: Admin, path: str, on_error: Callable[[Exception], None]) -> None:
        self.objects: dict[str, Json] = {}
        self.listeners: list[Callable[[Json, bool], None]] = []
        self.version = 0
        self._admin = admin
        self._path = path
        self._on_error = on_error
        self._closed = False
        self._response = self._open()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def all(self) -> list[Json]:
        return list(self.objects.values())

    def close(self) -> None:
        self._closed = True
        with suppress(OSError, ValueError, RuntimeError):
            self._response.shutdown()
        self._thread.join(5)

    def _open(self) -> urllib3.BaseHTTPResponse:
        query = {"watch": "1", "resourceVersion": str(self.version)}
        return self._admin.open("GET", self._path, None, query, timeout=None)

    def _follow(self) -> None:
        try:
            while not self._closed:
                # The server ends a watch after a while, or when its reader is too slow.
                for line in self._response:
                    self._take(json.loads(line))
                self._response = self._response if self._closed else self._open()
        except Exception as error:
            if not self._closed:
                self._on_error(error)
        finally:
            self._response.close()

    def _take(self, event: Json) -> None:
        manifest = event["object"]
        deleted = event["type"] == "DELETED"
        if event["type"] == "ERROR" and manifest.get("code") == 410:
            self.version = 0  # The version has expired, so the next watch lists everything.
            return
        if event["type"] == "ERROR":
            raise SandboxError(f"The watch on {self._path} broke: {manifest.get('message')}")
        manifest["metadata"].pop("managedFields", None)
        if deleted:
            self.objects.pop(manifest["metadata"]["uid"], None)
        else:
            self.objects[manifest["metadata"]["uid"]] = manifest
        for listener in self.listeners:
            try:
                listener(manifest, deleted)
            except Exception as error:  # Other listeners, and later changes, must still run.
                self._on_error(error)
        self.version = max(self.version, int(manifest["metadata"]["resourceVersion"]))
