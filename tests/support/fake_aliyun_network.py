"""The fake Alibaba Cloud's VPCs, vSwitches, security groups and key pairs."""

from ipaddress import IPv4Network

from tests.support.fake_aliyun_gateway import needed, page_by_number, page_by_token
from tests.support.fake_vm_cloud import require

ZONES = ("cn-hangzhou-b", "cn-hangzhou-h", "cn-hangzhou-i")
VPC_ACTIONS = {"DescribeVpcs", "CreateVpc", "DescribeVSwitches", "CreateVSwitch"}


def matching(records, parameters, *names):
    wanted = {name: parameters[name] for name in names if name in parameters}
    return [dict(r) for r in records.values() if wanted.items() <= r.items()]


class Network:
    """Starts with vpc-1, which holds vsw-1, vsw-2 and sg-1, and with the key pair `ray`."""

    def __init__(self):
        self.vpcs, self.v_switches, self.groups, self.rules = {}, {}, {}, set()
        self.key_pairs = {"ray": ""}
        self.CreateVpc({"CidrBlock": "10.0.0.0/8"})
        self.vpcs["vpc-1"]["Status"] = "Available"
        for number, zone in enumerate(ZONES[:2]):
            self.CreateVSwitch(
                {"VpcId": "vpc-1", "ZoneId": zone, "CidrBlock": f"10.{number}.0.0/16"}
            )
            self.v_switches[f"vsw-{number + 1}"]["Status"] = "Available"
        self.CreateSecurityGroup({"VpcId": "vpc-1"})

    def CreateVpc(self, p):
        vpc_id = f"vpc-{len(self.vpcs) + 1}"
        self.vpcs[vpc_id] = {
            "VpcId": vpc_id,
            "VpcName": p.get("VpcName", ""),
            "CidrBlock": p.get("CidrBlock", "172.16.0.0/12"),
            "Status": "Pending",
        }
        return {"VpcId": vpc_id}

    def DescribeVpcs(self, p):
        return page_by_number(p, "Vpcs", "Vpc", self._look(self.vpcs, p, "VpcId", "VpcName"))

    def CreateVSwitch(self, p):
        _, zone, cidr = needed(p, "VpcId", "ZoneId", "CidrBlock")
        vpc, block = self._ready_vpc(p), IPv4Network(cidr)
        require(zone in ZONES, 404, "InvalidZoneId.NotFound")
        require(block.subnet_of(IPv4Network(vpc["CidrBlock"])), 400, "InvalidCidrBlock.Malformed")
        for other in matching(self.v_switches, p, "VpcId"):
            overlaps = block.overlaps(IPv4Network(other["CidrBlock"]))
            require(not overlaps, 400, "InvalidCidrBlock.Overlapped")
        v_switch_id = f"vsw-{len(self.v_switches) + 1}"
        self.v_switches[v_switch_id] = {
            "VSwitchId": v_switch_id,
            "VSwitchName": p.get("VSwitchName", ""),
            "VpcId": vpc["VpcId"],
            "ZoneId": zone,
            "CidrBlock": cidr,
            "Status": "Pending",
        }
        return {"VSwitchId": v_switch_id}

    def DescribeVSwitches(self, p):
        found = self._look(self.v_switches, p, "VpcId", "ZoneId", "VSwitchId")
        return page_by_number(p, "VSwitches", "VSwitch", found)

    def CreateSecurityGroup(self, p):
        group_id = f"sg-{len(self.groups) + 1}"
        self.groups[group_id] = {
            "SecurityGroupId": group_id,
            "SecurityGroupName": p.get("SecurityGroupName", ""),
            "VpcId": self._ready_vpc(p)["VpcId"],
        }
        return {"SecurityGroupId": group_id}

    def DescribeSecurityGroups(self, p):
        found = matching(self.groups, p, "VpcId", "SecurityGroupName")
        return page_by_token(p, "SecurityGroup", found)

    def AuthorizeSecurityGroup(self, p):
        group_id, permissions = needed(p, "SecurityGroupId", "Permissions")
        require(group_id in self.groups, 404, "InvalidSecurityGroupId.NotFound")
        for permission in permissions:
            self.rules.add(
                (group_id, *needed(permission, "IpProtocol", "PortRange", "SourceCidrIp"))
            )
        return {}

    def DescribeKeyPairs(self, p):
        found = [{"KeyPairName": n} for n in self.key_pairs if p.get("KeyPairName", n) == n]
        return page_by_number(p, "KeyPairs", "KeyPair", found)

    def ImportKeyPair(self, p):
        name, body = needed(p, "KeyPairName", "PublicKeyBody")
        require(name not in self.key_pairs, 400, "KeyPair.AlreadyExist")
        require(body.startswith(("ssh-", "ecdsa-")), 400, "InvalidPublicKeyBody.Malformed")
        self.key_pairs[name] = body
        return {"KeyPairName": name}

    def _ready_vpc(self, p):
        vpc = self.vpcs.get(p.get("VpcId"))
        require(vpc, 404, "InvalidVpcId.NotFound")
        require(vpc["Status"] == "Available", 400, "IncorrectVpcStatus")
        return vpc

    def _look(self, records, parameters, *names):
        """A new resource is pending until it has been seen so once."""
        found = matching(records, parameters, *names)
        for record in records.values():
            record["Status"] = "Available"
        return found
