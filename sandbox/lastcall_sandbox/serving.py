"""A WSGI application on a loopback port."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from werkzeug.serving import make_server


@contextmanager
def serve(app: Any, certificate: Path | None = None) -> Iterator[str]:
    """Serves the app and yields its host:port. For TLS, the key must be beside the certificate."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    tls = (str(certificate), str(certificate.with_suffix(".key"))) if certificate else None
    server = make_server("127.0.0.1", 0, app, threaded=True, ssl_context=tls)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield f"127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
