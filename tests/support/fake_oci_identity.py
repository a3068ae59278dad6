"""The fake OCI's front door: signatures, API keys, and the instance principal's certificates."""

import base64
import hashlib
import json
import re
import time
import uuid
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import cache

from aiohttp import web
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.serialization import Encoding

from tests.support.fake_vm_cloud import ApiError, require

TENANCY = "ocid1.tenancy.oc1..dummy"
USER = "ocid1.user.oc1..dummy"
FINGERPRINT = ":".join(["ab"] * 16)
REGION = "us-ashburn-1"


@cache
def rsa_key(owner):
    return rsa.generate_private_key(65537, 2048)


def pem(key, pass_phrase=b""):
    lock = pass_phrase and serialization.BestAvailableEncryption(pass_phrase)
    form = serialization.PrivateFormat.PKCS8
    return key.private_bytes(Encoding.PEM, form, lock or serialization.NoEncryption())


@cache
def certificate(owner):
    def name(of):
        unit = x509.NameAttribute(x509.NameOID.ORGANIZATIONAL_UNIT_NAME, f"opc-tenant:{TENANCY}")
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, of), unit])

    now, key = datetime.now(UTC), rsa_key(owner).public_key()
    builder = x509.CertificateBuilder(name("issuer"), name(owner), key, 1, now, now + timedelta(1))
    return builder.sign(rsa_key("issuer"), hashes.SHA256())


def write_config(folder, key_owner="user", pass_phrase="", **entries):
    """The SDK's config file, as `oci setup config` would leave it."""
    folder.mkdir(exist_ok=True)
    (folder / "key.pem").write_bytes(pem(rsa_key(key_owner), pass_phrase.encode()))
    profile = {"tenancy": TENANCY, "user": USER, "fingerprint": FINGERPRINT, "region": REGION}
    profile |= {"key_file": folder / "key.pem", "pass_phrase": pass_phrase, **entries}
    lines = "".join(f"{name}={value}\n" for name, value in profile.items() if value)
    (folder / "config").write_text(f"[DEFAULT]\n{lines}")
    return folder / "config"


class Identity:
    def __init__(self):
        self.keys = {f"{TENANCY}/{USER}/{FINGERPRINT}": rsa_key("user").public_key()}
        self.token_lifetime_s = 1200

    def verify(self, request, body):
        verify(request, body, self.keys, {"host"})

    def metadata(self, request):
        require(request.headers.get("Authorization") == "Bearer Oracle", 403, "Forbidden")
        files = {
            "instance/region": b"iad",
            "identity/cert.pem": certificate("machine").public_bytes(Encoding.PEM),
            "identity/key.pem": pem(rsa_key("machine")),
            "identity/intermediate.pem": certificate("issuer").public_bytes(Encoding.PEM),
        }
        content = files.get(request.path.removeprefix("/opc/v2/"))
        require(content, 404, "NotFound")
        return web.Response(body=content)

    def federate(self, request, body):
        given = json.loads(body)
        leaf, issuer = (
            x509.load_der_x509_certificate(base64.b64decode(text))
            for text in (given["certificate"], *given["intermediateCertificates"])
        )
        require(
            (leaf, issuer) == (certificate("machine"), certificate("issuer")),
            401,
            "NotAuthenticated",
        )
        fingerprint = ":".join(f"{byte:02X}" for byte in leaf.fingerprint(hashes.SHA1()))
        verify(request, body, {f"{TENANCY}/fed-x509/{fingerprint}": leaf.public_key()}, set())
        claims = {"exp": int(time.time()) + self.token_lifetime_s, "jti": uuid.uuid4().hex}
        parts = (json.dumps(part).encode() for part in ({"alg": "RS256"}, claims, "signature"))
        token = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
        session_key = serialization.load_der_public_key(base64.b64decode(given["publicKey"]))
        self.keys[f"ST${token}"] = session_key
        return web.json_response({"token": token})


def verify(request, body, keys, must_sign):
    def check(condition):
        require(condition, 401, "NotAuthenticated")

    proof = dict(re.findall(r'(\w+)="([^"]*)"', request.headers.get("Authorization", "")))
    check(proof.get("keyId") in keys and proof["algorithm"] == "rsa-sha256")
    names, must_sign = proof["headers"].split(), must_sign | {"date", "(request-target)"}
    if request.method in ("POST", "PUT"):
        must_sign |= {"content-length", "content-type", "x-content-sha256"}
        digest = base64.b64encode(hashlib.sha256(body).digest()).decode()
        check(request.headers.get("x-content-sha256") == digest)
    check(must_sign <= set(names))
    age = datetime.now(UTC) - parsedate_to_datetime(request.headers["date"])
    check(abs(age) < timedelta(minutes=5))
    target = f"{request.method.lower()} {request.raw_path}"
    text = "\n".join(f"{name}: {request.headers.get(name, target)}" for name in names)
    try:
        signature = base64.b64decode(proof["signature"])
        keys[proof["keyId"]].verify(signature, text.encode(), padding.PKCS1v15(), hashes.SHA256())
    except InvalidSignature:
        raise ApiError(401, "NotAuthenticated") from None
