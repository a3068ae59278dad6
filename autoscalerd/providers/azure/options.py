"""The keys of `provider` and of `node_config`, which are those of Ray's Azure provider."""

import hashlib
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from autoscalerd.config.options import node_config_key, parse_options
from autoscalerd.config.settings import NodeTypeSettings, Settings
from autoscalerd.providers.errors import Misconfigured

FILLED_BY_RAY_UP = ("subscription_id", "resource_group", "subnet")
USE_THE_HEADS_COPY = "set it, or use the head's copy of the file, ~/ray_bootstrap_config.yaml"
ANY_ZONE, NO_ZONE = "auto", "none"


def _location(value: str) -> str:
    name = value.replace(" ", "").lower()  # the portal's "West US 2" is westus2
    if not name.isalnum():
        raise ValueError("must be a region, such as westus2")
    return name


def _zones(value: str) -> str:
    text = value.replace(" ", "").lower() or ANY_ZONE
    text = NO_ZONE if text == "null" else text
    if text not in (ANY_ZONE, NO_ZONE) and not re.fullmatch(r"\d+(,\d+)*", text):
        raise ValueError('must be auto, none, or zones such as "1,2"')
    return text


def _resource_id(value: str) -> str:
    if value and not re.fullmatch(r"(/[^/?#]+){4,}", value):
        raise ValueError("must be a whole resource id, such as /subscriptions/...")
    return value


Zones = Annotated[str, AfterValidator(_zones)]
ResourceId = Annotated[str, AfterValidator(_resource_id)]
AnyCase = BeforeValidator(lambda value: value.capitalize() if isinstance(value, str) else value)
TagValue = Annotated[str, BeforeValidator(lambda v: str(v).lower() if isinstance(v, bool) else v)]


class _Keys(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="ignore", hide_input_in_errors=True, coerce_numbers_to_str=True
    )


class ProviderOptions(_Keys):
    location: Annotated[str, AfterValidator(_location)]
    subscription_id: str = ""
    resource_group: str = ""
    subnet: ResourceId = ""
    nsg: ResourceId = ""
    msi: ResourceId = ""
    unique_id: str = ""
    availability_zone: Zones = ANY_ZONE
    use_internal_ips: bool = False
    # Only `ray up` reads these.
    use_external_head_ip: Any = None
    subnet_mask: Any = None
    msi_name: Any = None
    msi_resource_group: Any = None
    tags: Any = None
    config_cache_path: Any = Field(None, alias="_config_cache_path")

    def required(self, key: str) -> str:
        value: str = getattr(self, key)
        if not value:
            raise Misconfigured(f"provider.{key} is missing; {USE_THE_HEADS_COPY}")
        return value

    def worker_prefix(self, cluster_name: str) -> str:
        """How Ray begins the name of a worker and of each of its parts."""
        unique_id = self.unique_id or hashlib.sha256(self.resource_group.encode()).hexdigest()[:4]
        return f"ray-{cluster_name}-worker-{unique_id}"


class BillingProfile(_Keys):
    maxPrice: float | None = None


class ArmParameters(_Keys):
    """The parameters of the template that Ray deploys."""

    vmSize: str = ""
    imageId: ResourceId = ""
    imagePublisher: str = ""
    imageOffer: str = ""
    imageSku: str = ""
    imageVersion: str = "latest"
    osDiskSize: Annotated[int, Field(ge=0, le=4095)] = 0  # 0 is the image's
    priority: Annotated[Literal["Regular", "Spot", "Low"], AnyCase] = "Regular"
    evictionPolicy: Annotated[Literal["Delete", "Deallocate"], AnyCase] = "Delete"
    billingProfile: BillingProfile = BillingProfile()
    enableAcceleratedNetworking: bool = False
    availability_zone: Zones | None = None
    adminUsername: str = ""
    publicKey: str = ""

    @property
    def spot(self) -> bool:
        return self.priority != "Regular"


class NodeConfig(_Keys):
    azure_arm_parameters: ArmParameters = ArmParameters()
    tags: dict[str, TagValue] = Field(default_factory=dict)


def provider_options(settings: Settings) -> ProviderOptions:
    return parse_options(ProviderOptions, settings.provider.options, "provider")


def node_config(node_type: NodeTypeSettings) -> NodeConfig:
    return parse_options(NodeConfig, node_type.node_config, node_config_key(node_type.name))
