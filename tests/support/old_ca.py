"""A TLS server whose CA has no key identifiers, like that of a cluster made before 1.17."""

import base64
import ipaddress
import ssl
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class OldCa:
    def __init__(self):
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.pem = self._sign("kubernetes", self._key, x509.BasicConstraints(True, None))

    def described(self, endpoint):
        """Returns the endpoint and this CA in the form of EKS's DescribeCluster."""
        data = base64.b64encode(self.pem).decode()
        return {"endpoint": endpoint, "certificateAuthority": {"data": data}}

    @contextmanager
    def server(self, folder, certified_for="127.0.0.1"):
        """Runs a TLS server that answers every request with 401, and yields its URL."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(certified_for))])
        private = key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        (folder / "server.pem").write_bytes(self._sign("kube-apiserver", key, names) + private)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "server.pem")
        with ThreadingHTTPServer(("127.0.0.1", 0), _Refusing) as server:
            server.socket = context.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            try:
                yield f"https://127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()

    def _sign(self, name, key, extension):
        now = datetime.now(UTC)
        day = timedelta(days=1)
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=kubernetes"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - day,
            not_valid_after=now + day,
        )
        signed = builder.add_extension(extension, True).sign(self._key, hashes.SHA256())
        return signed.public_bytes(PEM)


class _Refusing(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_error(401)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *arguments):
        pass
