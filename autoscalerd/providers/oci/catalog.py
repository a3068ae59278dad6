"""What can be launched: shapes and their sizes, images and availability domains."""

import math
from dataclasses import dataclass

from autoscalerd.providers.errors import Misconfigured
from autoscalerd.providers.hardware import ray_resources
from autoscalerd.providers.oci.api import Api, Json
from autoscalerd.providers.oci.options import NodeConfig

_AGREEMENT = ("oracleTermsOfUseLink", "eulaLink", "timeRetrieved", "signature")


@dataclass(frozen=True, slots=True)
class Size:
    resources: dict[str, float]
    shape_config: Json | None  # None for a shape of fixed size


class Catalog:
    """Keeps its answers, so that a repeated launch is the same request."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._shapes: dict[str, Json] = {}
        self._images: dict[str, str] = {}  # by shape
        self._subscriptions: set[tuple[str, str]] = set()

    async def load_shapes(self) -> None:
        if not self._shapes:
            await self._read_shapes()

    def is_free_while_stopped(self, shape: str) -> bool:
        return self._shapes.get(shape, {}).get("isBilledForStoppedInstance") is False

    async def size(self, config: NodeConfig) -> Size:
        if config.shape not in self._shapes:
            await self._read_shapes()
        if not (shape := self._shapes.get(config.shape)):
            raise Misconfigured(f"the shape {config.shape} is not on offer in this compartment")
        # An OCPU is a core with two threads, or on Ampere A2 two cores. On A1 it is one core.
        vcpus_per_ocpu = 1 if "A1" in config.shape.split(".") else 2
        ocpus, memory, shape_config = shape["ocpus"], shape["memoryInGBs"], None
        if shape.get("isFlexible"):
            wanted = config.shape_config
            per_ocpu = (shape.get("memoryOptions") or {}).get(
                "defaultPerOcpuInGBs"
            ) or memory / ocpus
            ocpus = wanted.ocpus or math.ceil((wanted.vcpus or 0) / vcpus_per_ocpu) or ocpus
            memory = wanted.memory_in_gbs or ocpus * per_ocpu
            shape_config = {**(wanted.model_extra or {}), "ocpus": ocpus, "memory_in_gbs": memory}
        gpus = shape.get("gpus") or 0, shape.get("gpuDescription") or ""
        return Size(ray_resources(ocpus * vcpus_per_ocpu, memory, *gpus), shape_config)

    async def image(self, config: NodeConfig) -> str:
        if not config.image and config.shape not in self._images:
            images = await self._api.list_all(
                "images",
                operatingSystem="Canonical Ubuntu",
                operatingSystemVersion="22.04",
                shape=config.shape,
                lifecycleState="AVAILABLE",
            )
            platform = [image for image in images if not image.get("compartmentId")]
            if not platform:
                raise Misconfigured(f"no Ubuntu 22.04 image suits {config.shape}; name an image")
            self._images[config.shape] = max(platform, key=lambda image: image["timeCreated"])["id"]
        return config.image or self._images[config.shape]

    async def subscribe(self, config: NodeConfig) -> None:
        """Accept the terms of the marketplace image that the file names, if it names one."""
        listing, version = config.app_catalog_listing_id, config.resource_version
        if not listing or (listing, version) in self._subscriptions:
            return
        held = await self._api.list_all("appCatalogSubscriptions", listingId=listing)
        if not any(subscription["listingResourceVersion"] == version for subscription in held):
            path = ("appCatalogListings", listing, "resourceVersions", version, "agreements")
            terms = await self._api.get(*path)
            body = {
                "compartmentId": await self._api.compartment(),
                "listingId": listing,
                "listingResourceVersion": version,
                **{name: terms.get(name) for name in _AGREEMENT},
            }
            await self._api.send("POST", "appCatalogSubscriptions", body=body)
        self._subscriptions.add((listing, version))

    async def domains(self, written: tuple[str, ...]) -> tuple[str, ...]:
        """Full names, which begin with the tenancy's prefix. With none written, the region's."""
        if written and all(":" in name for name in written):
            return written
        query = {"compartmentId": await self._api.compartment()}
        listed = (await self._api.send("GET", "availabilityDomains", query=query)).json()
        full = {_short_name(domain["name"]): domain["name"] for domain in listed}
        if unknown := [name for name in written if _short_name(name) not in full]:
            raise Misconfigured(f"there is no domain {unknown[0]}; choose from {', '.join(full)}")
        return tuple(full[_short_name(name)] for name in written or sorted(full))

    async def _read_shapes(self) -> None:
        self._shapes = {shape["shape"]: shape for shape in await self._api.list_all("shapes")}


def _short_name(domain: str) -> str:
    return domain.rpartition(":")[2].upper()
