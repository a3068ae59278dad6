"""Stands before moto's server: adds faults, and does as EC2 does where moto differs."""

import base64
import http.client
import json
import re
import threading
from collections import Counter, defaultdict, deque
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode
from xml.etree import ElementTree as xml

ACCESS_KEY = "testing"
WRITES = {"RunInstances", "StartInstances", "StopInstances", "TerminateInstances", "CreateTags"}
_STATUS = {"RequestLimitExceeded": 503, "InsufficientInstanceCapacity": 500, "InternalError": 500}


class Refusal(Exception):
    def __init__(self, code, message="refused"):
        self.status = _STATUS.get(code, 400)
        self.code, self.message = code, message


class Proxy(ThreadingHTTPServer):
    def __init__(self, moto_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls = []  # (action, parameters)
        self.refusing = {}  # action: error code
        self.lost_replies = Counter()  # by action: carried out, and never answered
        self.capacity = defaultdict(lambda: 10_000)  # by subnet
        self.page_size = 1000
        self.prices = {}  # on demand, by instance type
        self.spot_prices = {}  # by instance type, then zone
        self.notices = {}  # instance id: Unix time at which it was given
        self.lock = threading.Lock()
        self._moto_port = moto_port
        self._launches = {}  # by client token
        self._pages = {}

    def writes(self):
        return Counter(action for action, _ in self.calls if action in WRITES)

    def sent(self, action):
        return [parameters for name, parameters in self.calls if name == action]

    def answer(self, action, parameters, headers):
        self.calls.append((action, dict(parameters)))
        if f"Credential={ACCESS_KEY}/" not in headers["Authorization"]:
            raise Refusal("AuthFailure", "AWS was not able to validate the access credentials")
        if code := self.refusing.get(action):
            raise Refusal(code)
        self._authorization = headers["Authorization"]
        return getattr(self, f"_{action}", self._forward)(parameters)

    def _forward(self, parameters):
        connection = http.client.HTTPConnection("127.0.0.1", self._moto_port)
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        query = urlencode({"Version": "2016-11-15", **parameters})
        connection.request("POST", "/", query, form | {"Authorization": self._authorization})
        reply = connection.getresponse()
        body = re.sub(r' xmlns="[^"]*"', "", reply.read().decode())
        connection.close()
        if reply.status != 200:
            error = xml.fromstring(body)
            raise Refusal(error.findtext(".//Code"), error.findtext(".//Message"))
        return body

    def _RunInstances(self, parameters):
        token = parameters["ClientToken"]
        if token in self._launches:
            earlier, reply = self._launches[token]
            if earlier != parameters:
                raise Refusal("IdempotentParameterMismatch")
            return reply
        _check_tags(parameters)
        if len(base64.b64decode(parameters.get("UserData", ""))) > 16_384:
            raise Refusal("InvalidParameterValue", "User data is limited to 16384 bytes")
        in_interface = parameters.get("NetworkInterface.1.SubnetId")
        if in_interface and parameters.keys() & {"SubnetId", "SecurityGroupId.1"}:
            raise Refusal("InvalidParameterCombination")
        subnet = in_interface or parameters.get("SubnetId")
        count = min(int(parameters["MaxCount"]), self.capacity[subnet])
        if count < int(parameters["MinCount"]):
            raise Refusal("InsufficientInstanceCapacity")
        reply = self._forward(parameters | {"MinCount": count, "MaxCount": count})
        self.capacity[subnet] -= count
        self._launches[token] = (parameters, reply)
        return reply

    def _DescribeInstances(self, parameters):
        size = min(self.page_size, int(parameters.pop("MaxResults", 1000)))
        token = parameters.pop("NextToken", None)
        left = self._pages.pop(token) if token else deque(self._instances(parameters))
        page = "".join(
            f"<item><instancesSet>{xml.tostring(left.popleft(), 'unicode')}</instancesSet></item>"
            for _ in range(min(size, len(left)))
        )
        more = ""
        if left:
            self._pages[token := f"page-{len(self.calls)}"] = left
            more = f"<nextToken>{token}</nextToken>"
        return f"<Response><reservationSet>{page}</reservationSet>{more}</Response>"

    def _instances(self, parameters):
        reply = xml.fromstring(self._forward(parameters | {"Action": "DescribeInstances"}))
        found = reply.findall("reservationSet/item/instancesSet/item")
        for instance in found:
            if instance.findtext("instanceLifecycle") == "spot":
                xml.SubElement(instance, "spotInstanceRequestId").text = "sir-1"
        return found

    def _named(self, parameters):
        """Moto refuses an unknown id here, as EC2 does in every call."""
        ids = [v for k, v in parameters.items() if re.match(r"(Instance|Resource)Id\.", k)]
        if len(ids) > 1000:
            raise Refusal("InvalidParameterValue", "too many ids")
        return self._instances({f"InstanceId.{n}": i for n, i in enumerate(ids, 1)})

    def _StopInstances(self, parameters):
        for instance in self._named(parameters):
            if instance.findtext("instanceLifecycle") == "spot":
                raise Refusal("UnsupportedOperation", "You can't stop a one-time Spot Instance")
        return self._forward(parameters)

    def _StartInstances(self, parameters):
        for instance in self._named(parameters):
            if instance.findtext("instanceState/name") == "terminated":
                message = f"The instance '{instance.findtext('instanceId')}' cannot be started"
                raise Refusal("IncorrectInstanceState", message)
        return self._forward(parameters)

    def _TerminateInstances(self, parameters):
        self._named(parameters)
        return self._forward(parameters)

    def _CreateTags(self, parameters):
        self._named(parameters)
        _check_tags(parameters)
        return self._forward(parameters)

    def _DescribeSpotInstanceRequests(self, parameters):
        rows = "".join(
            f"<item><instanceId>{instance_id}</instanceId><status><code>marked-for-termination"
            f"</code><updateTime>{datetime.fromtimestamp(at, UTC).isoformat()}</updateTime>"
            "</status></item>"
            for instance_id, at in self.notices.items()
        )
        return f"<Response><spotInstanceRequestSet>{rows}</spotInstanceRequestSet></Response>"

    def _DescribeSpotPriceHistory(self, parameters):
        rows = "".join(
            f"<item><availabilityZone>{zone}</availabilityZone><spotPrice>{price}</spotPrice></item>"
            for zone, price in self.spot_prices.get(parameters["InstanceType.1"], {}).items()
        )
        return f"<Response><spotPriceHistorySet>{rows}</spotPriceHistorySet><nextToken/></Response>"

    def _GetProducts(self, parameters):
        """Moto has no price list. A loose query also finds what Windows costs."""
        terms = {term["Field"]: term["Value"] for term in parameters["Filters"]}
        price = self.prices.get(terms["instanceType"])
        listed = [price] if terms.get("operatingSystem") == "Linux" else [price, 2 * price]
        return json.dumps({"PriceList": [_product(p) for p in listed if p]})


def _product(price):
    dimension = {"unit": "Hrs", "pricePerUnit": {"USD": f"{price:.10f}"}}
    return json.dumps(
        {"terms": {"OnDemand": {"SKU.T": {"priceDimensions": {"SKU.T.R": dimension}}}}}
    )


def _check_tags(parameters):
    keys = [(k.partition("Tag.")[0], v) for k, v in parameters.items() if k.endswith(".Key")]
    too_long = any(len(v) > 256 for k, v in parameters.items() if k.endswith(".Value"))
    if too_long or len(set(keys)) < len(keys) or any(key.startswith("aws:") for _, key in keys):
        raise Refusal("InvalidParameterValue", "a tag is too long, repeated or reserved")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        target = self.headers["X-Amz-Target"]
        parameters = json.loads(body) if target else dict(parse_qsl(body, keep_blank_values=True))
        action = target.rpartition(".")[2] if target else parameters["Action"]
        with self.server.lock:
            try:
                status, reply = 200, self.server.answer(action, parameters, self.headers)
            except Refusal as refusal:
                status, reply = refusal.status, _error(refusal, as_json=bool(target))
            if self.server.lost_replies[action]:
                self.server.lost_replies[action] -= 1
                return
        with suppress(ConnectionError):  # a daemon may exit in the middle of a call
            self.send_response(status)
            self.send_header("Content-Length", str(len(reply.encode())))
            self.end_headers()
            self.wfile.write(reply.encode())

    def log_message(self, *_):
        pass


def _error(refusal, as_json):
    if as_json:
        return json.dumps({"__type": refusal.code, "Message": refusal.message})
    error = f"<Code>{refusal.code}</Code><Message>{refusal.message}</Message>"
    return f"<Response><Errors><Error>{error}</Error></Errors><RequestID>1</RequestID></Response>"
