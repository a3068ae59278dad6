"""Completes a `node_config` into `RunInstances` input, from its launch template and the head."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from autoscalerd.config.options import node_config_key
from autoscalerd.config.settings import NodeTypeSettings
from autoscalerd.providers.aws.client import AwsClient, Json, filters
from autoscalerd.providers.aws.instances import from_ec2_tags, to_ec2_tags
from autoscalerd.providers.aws.options import written_input
from autoscalerd.providers.driver import LaunchRequest
from autoscalerd.providers.errors import Misconfigured

_NETWORK_KEYS = ("SubnetId", "SubnetIds", "SecurityGroupIds")


@dataclass(frozen=True, slots=True)
class Blueprint:
    given: Json = field(repr=False)  # what we send
    template: Json = field(repr=False)  # what EC2 adds to it
    places: tuple[str, ...]  # subnets; or zones of the default VPC; or "" to leave it to `given`
    in_subnets: bool = True

    @property
    def effective(self) -> Json:
        return self.template | self.given

    @property
    def spot(self) -> bool:
        return bool(self.effective.get("InstanceMarketOptions", {}).get("MarketType") == "spot")

    def run_input(self, request: LaunchRequest) -> Json:
        if "ImageId" not in self.effective:
            key = f"{node_config_key(request.node_type.name)}.ImageId"
            raise Misconfigured(f"{key} is required, since the head's instance was not found")
        run = {key: value for key, value in self.given.items() if key not in _NETWORK_KEYS}
        run |= self._network(request.zone if self.in_subnets else "")
        if request.zone and not self.in_subnets:
            run["Placement"] = self.effective.get("Placement", {}) | {
                "AvailabilityZone": request.zone
            }
        if request.user_data:
            run["UserData"] = request.user_data
        return run | {
            "MinCount": 1,
            "MaxCount": request.count,
            "ClientToken": request.token,
            "TagSpecifications": self._tags(request),
        }

    def _network(self, subnet: str) -> Json:
        """EC2 takes a subnet and groups either in each interface or beside them, never both."""
        groups = self.given.get("SecurityGroupIds")
        interfaces = self.effective.get("NetworkInterfaces")
        if not interfaces:
            return _without_blanks({"SubnetId": subnet, "SecurityGroupIds": groups})
        defaults = _without_blanks({"SubnetId": subnet, "Groups": groups})
        completed = [i if "NetworkInterfaceId" in i else defaults | i for i in interfaces]
        return {} if completed == interfaces else {"NetworkInterfaces": completed}

    def _tags(self, request: LaunchRequest) -> list[Json]:
        tags: dict[str, str] = {}
        others = []
        for spec in self.effective.get("TagSpecifications", ()):
            if spec.get("ResourceType") == "instance":
                tags |= from_ec2_tags(spec.get("Tags", ()))
            else:
                others.append(spec)
        return [
            {"ResourceType": "instance", "Tags": to_ec2_tags({**tags, **request.tags})},
            *others,
        ]


async def draw_up(
    ec2: AwsClient, node_type: NodeTypeSettings, head: Json | None, zones: Sequence[str]
) -> Blueprint:
    given = written_input(node_type)
    template = (
        await _read_template(ec2, given["LaunchTemplate"]) if "LaunchTemplate" in given else {}
    )
    if given.get("UserData") == template.get("UserData"):
        given.pop("UserData", None)  # `ray up` copied it, already encoded
    effective = template | given
    if head:
        given = _inherited(head, effective) | given
    if zone := effective.get("Placement", {}).get("AvailabilityZone"):
        zones = [zone]
    interfaces = effective.get("NetworkInterfaces")
    if interfaces and all(i.keys() & {"SubnetId", "NetworkInterfaceId"} for i in interfaces):
        return Blueprint(given, template, ("",))
    if subnets := given.get("SubnetIds") or ([given["SubnetId"]] if "SubnetId" in given else []):
        return Blueprint(given, template, tuple(subnets))
    if head and head.get("SubnetId"):
        return Blueprint(given, template, await _subnets_beside(ec2, head, zones))
    return Blueprint(given, template, tuple(zones) or ("",), in_subnets=False)


def _inherited(head: Json, effective: Json) -> Json:
    """Never the head's IAM profile, which may launch instances."""
    offered = {"ImageId": head.get("ImageId"), "KeyName": head.get("KeyName")}
    if "SecurityGroups" not in effective:
        offered["SecurityGroupIds"] = [group["GroupId"] for group in head.get("SecurityGroups", ())]
    return {key: value for key, value in _without_blanks(offered).items() if key not in effective}


async def _read_template(ec2: AwsClient, reference: Json) -> Json:
    name = {key: value for key, value in reference.items() if key != "Version"}
    reply = await ec2.call(
        "describe_launch_template_versions", Versions=[reference["Version"]], **name
    )
    if not reply.get("LaunchTemplateVersions"):
        raise Misconfigured(f"the launch template has no version {reference['Version']}")
    return _without_blanks(reply["LaunchTemplateVersions"][0]["LaunchTemplateData"])


async def _subnets_beside(ec2: AwsClient, head: Json, zones: Sequence[str]) -> tuple[str, ...]:
    """The head's subnet, then those of its VPC that are as public or as private as that one."""
    wanted = filters({"vpc-id": [head["VpcId"]]})
    found = {
        s["SubnetId"]: s for s in await ec2.pages("describe_subnets", "Subnets", Filters=wanted)
    }
    public = found.get(head["SubnetId"], {}).get("MapPublicIpOnLaunch")
    alike = [s for _, s in sorted(found.items()) if s.get("MapPublicIpOnLaunch") == public]
    alike.sort(key=lambda subnet: subnet["SubnetId"] != head["SubnetId"])
    if zones:
        alike = [s for zone in zones for s in alike if s["AvailabilityZone"] == zone]
    if not alike:
        where = ", ".join(zones) or "any zone"
        raise Misconfigured(f"the head's VPC has no subnet like its own in {where}; set SubnetIds")
    return tuple(subnet["SubnetId"] for subnet in alike)


def _without_blanks(values: Json) -> Json:
    return {key: value for key, value in values.items() if value}
