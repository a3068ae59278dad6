"""A real kube-apiserver with RBAC on. No controller or kubelet runs: tests play those."""

import atexit
import functools
import http.client
import itertools
import json
import shutil
import ssl
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from autoscalerd.demo.head import free_port
from tests.support.kube_crds import CRDS
from tests.support.programs import require_program

ADMIN_TOKEN = "admin-token"
MERGE_PATCH = "application/merge-patch+json"
_REUSE_S = 30  # the server drops a connection that has been idle for 90 s


class Refused(Exception):
    def __init__(self, status, body):
        super().__init__(f"{status}: {body}")
        self.status = status


@dataclass(frozen=True)
class Account:
    namespace: str
    name: str


class KubeServer:
    """Its calls are an administrator's, and share no code with the client under test."""

    def __init__(self, port, folder):
        self.port = port
        self.url = f"https://127.0.0.1:{port}"
        self.ca_file = folder / "certs" / "apiserver.crt"
        self.admin_certificate, self.admin_key = folder / "client.crt", folder / "sa.key"
        self._serials = itertools.count()
        self._lock = threading.Lock()
        self._kept, self._kept_until = None, 0.0

    def call(self, method, path, body=None, content_type="application/json"):
        headers = {"Authorization": f"Bearer {ADMIN_TOKEN}", "Content-Type": content_type}
        data = None if body is None else json.dumps(body).encode()
        with self._lock:
            connection = self._connect()
            connection.request(method, path, data, headers)
            response = connection.getresponse()
            text = response.read().decode()
            self._kept, self._kept_until = connection, time.monotonic() + _REUSE_S
        if response.status >= 400:
            raise Refused(response.status, text)
        return json.loads(text) if text.startswith("{") else text

    def get(self, path):
        return self.call("GET", path)

    def create(self, path, body):
        return self.call("POST", f"{path}?fieldValidation=Strict", body)

    def patch(self, path, body):
        content_type = MERGE_PATCH if isinstance(body, dict) else "application/json-patch+json"
        return self.call("PATCH", f"{path}?fieldValidation=Strict", body, content_type)

    def new_namespace(self):
        name = f"test-{next(self._serials)}"
        self.create("/api/v1/namespaces", {"metadata": {"name": name}})
        return name

    def new_account(self, namespace, rules):
        """A service account that may do only what `rules` grant."""
        account = Account(namespace, f"account-{next(self._serials)}")
        named = {"metadata": {"name": account.name}}
        rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}"
        self.create(f"/api/v1/namespaces/{namespace}/serviceaccounts", named)
        self.create(f"{rbac}/roles", {**named, "rules": rules})
        binding = {
            "subjects": [{"kind": "ServiceAccount", "name": account.name, "namespace": namespace}],
            "roleRef": {"kind": "Role", "name": account.name},
        }
        self.create(f"{rbac}/rolebindings", named | binding)
        _wait_until(lambda: self._is_granted(account, rules[0]), "the role to take effect")
        return account

    def new_token(self, account):
        path = f"/api/v1/namespaces/{account.namespace}/serviceaccounts/{account.name}/token"
        return self.create(path, {"spec": {}})["status"]["token"]

    def kubeconfig(self, user, namespace=None):
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        context = {"cluster": "ours", "user": "ours", "namespace": namespace}
        entries = {"cluster": cluster, "context": context, "user": user}
        lists = {f"{kind}s": [{"name": "ours", kind: entry}] for kind, entry in entries.items()}
        return json.dumps({"current-context": "ours", **lists})

    def install(self, crd):
        self.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)
        spec = crd["spec"]
        path = f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"
        _wait_until(lambda: self.get(path), f"{path} to be served")

    def _connect(self):
        kept, self._kept = self._kept, None
        if kept and time.monotonic() < self._kept_until:
            return kept
        if kept:
            kept.close()
        context = ssl.create_default_context(cafile=self.ca_file)
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=context)

    def _is_granted(self, account, rule):
        attributes = {
            "namespace": account.namespace,
            "group": rule["apiGroups"][0],
            "resource": rule["resources"][0],
            "verb": rule["verbs"][0],
        }
        user = f"system:serviceaccount:{account.namespace}:{account.name}"
        review = {"spec": {"user": user, "resourceAttributes": attributes}}
        answer = self.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
        return answer["status"]["allowed"]


@functools.cache
def kube_server():
    """The one server of this test run, started on first use."""
    server = start_kube_server()
    for crd in CRDS:
        server.install(crd)
    return server


def start_kube_server():
    etcd, apiserver = require_program("etcd"), require_program("kube-apiserver")
    folder = Path(tempfile.mkdtemp(prefix="kube-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    (folder / "tokens.csv").write_text(f"{ADMIN_TOKEN},admin,1,system:masters\n")
    _write_keys(folder)
    store, port = f"http://127.0.0.1:{free_port()}", free_port()
    _spawn(
        folder,
        etcd,
        "--data-dir=etcd",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
    )
    _spawn(
        folder,
        apiserver,
        f"--etcd-servers={store}",
        "--cert-dir=certs",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        "--service-account-key-file=sa.key",
        "--service-account-signing-key-file=sa.key",
        "--service-account-issuer=https://issuer.invalid",
        "--token-auth-file=tokens.csv",
        "--client-ca-file=client.crt",
        "--authorization-mode=RBAC",
        "--disable-admission-plugins=ServiceAccount",
        "--endpoint-reconciler-type=none",
        "--watch-cache=false",
    )
    server = KubeServer(port, folder)
    try:
        _wait_until(lambda: server.get("/readyz"), "kube-apiserver")
    except TimeoutError as error:
        raise TimeoutError(f"{error}:\n{(folder / 'log').read_text()[-3000:]}") from None
    return server


def _write_keys(folder):
    """One key signs service accounts' tokens and an administrator's own certificate."""
    key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    plain = serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    (folder / "sa.key").write_bytes(key.private_bytes(pem, *plain))
    name = x509.Name.from_rfc4514_string("CN=admin,O=system:masters")
    now, day = datetime.now(UTC), timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    (folder / "client.crt").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))


def _spawn(folder, *command):
    with (folder / "log").open("a") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    atexit.register(process.wait)
    atexit.register(process.kill)


def _wait_until(attempt, what):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        try:
            if attempt():
                return
        except (OSError, Refused):
            pass
        time.sleep(0.05)
    raise TimeoutError(f"gave up waiting for {what}")
