"""The GKE API, and just enough of the Kubernetes API server behind it to be connected to and asked about nodes."""

import base64
import datetime
import ipaddress
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.standins.discovery import GoogleStandIn, ServiceError
from tests.standins.server import Response, StandIn


class Gke(GoogleStandIn):
    api = "container.v1"

    def __init__(self, server):
        super().__init__()
        self.cluster = {
            "name": "c",
            "status": "RUNNING",
            "endpoint": server.address,
            "masterAuth": {"clusterCaCertificate": base64.b64encode(server.certificate).decode()},
        }

    def projects_locations_clusters_get(self, call):
        if call.parameters["name"] != "projects/p/locations/us-central1/clusters/c":
            raise ServiceError(404, "Not found.")
        return self.cluster


class ApiServer(StandIn):
    """Serves `objects` by path, over TLS, to the bearer of `token`."""

    def __init__(self, folder):
        super().__init__()
        self.token = None
        self.objects = {"/version": {"gitVersion": "v1.34.0-gke.1"}, "/apis/batch/v1": {}}
        self.objects["/api/v1/namespaces/default"] = {"metadata": {}}
        self.certificate, key = _self_signed()
        (folder / "server.pem").write_bytes(self.certificate + key)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(folder / "server.pem")

    def __enter__(self):
        super().__enter__()
        accept = self._server.get_request

        def accept_with_tls():
            connection, address = accept()
            return self._tls.wrap_socket(connection, server_side=True), address

        self._server.get_request = accept_with_tls
        self.url = f"https://{self.address}"
        return self

    def serve_list(self, path, items):
        self.objects[path] = {"metadata": {}, "items": items}

    def answer(self, request):
        if self.token and request.headers["Authorization"] != f"Bearer {self.token}":
            return Response(401, {"message": "Unauthorized"})
        if request.method == "POST":
            return Response(201, {"status": {"allowed": True}})
        found = self.objects.get(request.path, Response(404, {"message": "not found"}))
        return found if isinstance(found, Response) else Response(200, found)


def _self_signed():
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    hour = datetime.timedelta(hours=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - hour, now + hour)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return certificate.public_bytes(pem), key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
