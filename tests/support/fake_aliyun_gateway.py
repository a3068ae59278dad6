"""The fake Alibaba Cloud's front door: signatures, parameters, paging and the metadata service."""

import hashlib
import hmac
import re
import uuid
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

from aiohttp import web

from tests.support.fake_vm_cloud import require

ACCESS_KEY = "LTAIdummy"
SECRET = "dummy-access-key-secret"
ROLES = "/latest/meta-data/ram/security-credentials/"
AUTHORIZATION = re.compile(r"ACS3-HMAC-SHA256 Credential=(.+),SignedHeaders=(.+),Signature=(.+)")


class Gateway:
    def __init__(self):
        self.role = "ray-head"
        self.role_key_lifetime_s = 3600
        self.metadata_is_down = False
        self.keys = {ACCESS_KEY: (SECRET, None)}  # with the security token, for a temporary key
        self._nonces = set()

    def verify(self, request, body):
        headers = request.headers
        proof = AUTHORIZATION.fullmatch(headers.get("Authorization", ""))
        require(proof, 400, "IncompleteSignature")
        key_id, names, signature = proof.groups()
        require(key_id in self.keys, 404, "InvalidAccessKeyId.NotFound")
        secret, token = self.keys[key_id]
        require(headers.get("x-acs-security-token") == token, 400, "InvalidSecurityToken.Malformed")
        must_sign = {"host"} | {h.lower() for h in headers if h.lower().startswith("x-acs-")}
        require(must_sign <= set(names.split(";")), 400, "IncompleteSignature")
        query = "&".join(f"{k}={quote(v, safe='')}" for k, v in sorted(request.query.items()))
        lines = "".join(f"{name}:{headers[name]}\n" for name in names.split(";"))
        canonical = "\n".join([request.method, request.path, query, lines, names, sha256(body)])
        text = f"ACS3-HMAC-SHA256\n{sha256(canonical.encode())}"
        expected = hmac.new(secret.encode(), text.encode(), "sha256").hexdigest()
        require(signature == expected, 400, "SignatureDoesNotMatch", f"ours is [{canonical}]")
        age = datetime.now(UTC) - datetime.fromisoformat(headers["x-acs-date"])
        require(abs(age) < timedelta(minutes=15), 400, "InvalidTimeStamp.Expired")
        require(headers["x-acs-signature-nonce"] not in self._nonces, 400, "SignatureNonceUsed")
        self._nonces.add(headers["x-acs-signature-nonce"])

    def metadata(self, request):
        """In hardened mode, where every read needs a session token."""
        require(not self.metadata_is_down, 503, "ServiceUnavailable")
        if (request.method, request.path) == ("PUT", "/latest/api/token"):
            require("X-aliyun-ecs-metadata-token-ttl-seconds" in request.headers, 400, "BadRequest")
            return web.Response(text="session")
        require(request.headers.get("X-aliyun-ecs-metadata-token") == "session", 403, "Forbidden")
        require(self.role and request.path in (ROLES, ROLES + self.role), 404, "NotFound")
        if request.path == ROLES:
            return web.Response(text=self.role)
        key_id, secret, token = (f"STS.{uuid.uuid4().hex}" for _ in range(3))
        self.keys[key_id] = (secret, token)
        expiry = datetime.now(UTC) + timedelta(seconds=self.role_key_lifetime_s)
        key = {"AccessKeyId": key_id, "AccessKeySecret": secret, "SecurityToken": token}
        return web.json_response({**key, "Expiration": f"{expiry:%FT%TZ}", "Code": "Success"})


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def unflatten(query):
    """`Tag.1.Key=a` becomes `{"Tag": [{"Key": "a"}]}`."""
    tree = {}
    for name, value in query.items():
        *path, last = name.split(".")
        node = tree
        for part in path:
            node = node.setdefault(part, {})
        node[last] = value

    def with_lists(node):
        if isinstance(node, str):
            return node
        if node and all(key.isdecimal() for key in node):
            numbers = [str(n + 1) for n in range(len(node))]
            require(set(numbers) == set(node), 400, "InvalidParameter", "lists count from 1")
            return [with_lists(node[number]) for number in numbers]
        return {key: with_lists(inner) for key, inner in node.items()}

    return with_lists(tree)


def needed(parameters, *names):
    for name in names:
        require(parameters.get(name), 400, f"MissingParameter.{name}")
    return [parameters[name] for name in names]


def page_by_token(parameters, item, items, size=None):
    size = size or min(max(int(parameters.get("MaxResults", 10)), 10), 100)
    first = int(parameters.get("NextToken", "0"))
    token = str(first + size) if first + size < len(items) else ""
    return {f"{item}s": {item: items[first : first + size]}, "NextToken": token}


def page_by_number(parameters, plural, item, items):
    size, number = int(parameters.get("PageSize", 10)), int(parameters.get("PageNumber", 1))
    require(size <= 50, 400, "InvalidParameter", "PageSize is 50 at most")
    return {plural: {item: items[(number - 1) * size : number * size]}, "TotalCount": len(items)}
