"""What an instance type costs an hour, running Linux. Scaling goes on without an answer."""

import asyncio
import json
import time
from datetime import UTC, datetime

import structlog

from autoscalerd.providers.aws.client import AwsClient, filters
from autoscalerd.providers.aws.launch_spec import Blueprint
from autoscalerd.providers.aws.options import AwsOptions
from autoscalerd.providers.errors import ProviderError, Throttled

log = structlog.get_logger()

_TIMEOUT_S = 10.0
_REST_S = 60.0  # so that a price list out of reach delays one node type, and not each


class Prices:
    def __init__(self, ec2: AwsClient, options: AwsOptions, endpoint: str | None) -> None:
        self._ec2 = ec2
        self._region = options.region
        # A few regions serve the price list for all.
        served_from = "cn-northwest-1" if options.region.startswith("cn-") else "us-east-1"
        self._price_list = AwsClient("pricing", options, endpoint, region=served_from, attempts=3)
        self._known: dict[tuple[object, ...], float] = {}
        self._resting_until = {True: 0.0, False: 0.0}  # for spot, and for on-demand
        self._warned = False

    async def per_hour(self, blueprint: Blueprint) -> float | None:
        """When a look-up fails, the last price stands."""
        name, spot = blueprint.effective["InstanceType"], blueprint.spot
        key = (name, spot, blueprint.places)
        if time.monotonic() < self._resting_until[spot]:
            return self._known.get(key)
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                found = await (self._spot if spot else self._on_demand)(name, blueprint)
        except (ProviderError, TimeoutError) as error:
            if not isinstance(error, Throttled):
                self._resting_until[spot] = time.monotonic() + _REST_S
            self._warn(name, str(error) or "no answer in time")
        else:
            if found:
                self._known[key] = max(found)  # the dearest zone, so that a budget holds in each
            else:
                self._warn(name, "AWS lists no price for it")
        return self._known.get(key)

    async def close(self) -> None:
        await self._price_list.close()

    async def _on_demand(self, name: str, blueprint: Blueprint) -> list[float]:
        tenancy = blueprint.effective.get("Placement", {}).get("Tenancy")
        terms = {
            "instanceType": name,
            "regionCode": self._region,
            "operatingSystem": "Linux",
            "operation": "RunInstances",  # with no licensed software
            "capacitystatus": "Used",
            "tenancy": "Dedicated" if tenancy == "dedicated" else "Shared",
        }
        wanted = [{"Type": "TERM_MATCH", "Field": k, "Value": v} for k, v in terms.items()]
        products = await self._price_list.pages(
            "get_products", "PriceList", ServiceCode="AmazonEC2", Filters=wanted
        )
        return [
            float(price)
            for product in products
            for term in json.loads(product)["terms"].get("OnDemand", {}).values()
            for dimension in term["priceDimensions"].values()
            for price in dimension["pricePerUnit"].values()
            if float(price)
        ]

    async def _spot(self, name: str, blueprint: Blueprint) -> list[float]:
        zones = [place for place in blueprint.places if place]
        if zones and blueprint.in_subnets:
            wanted = filters({"subnet-id": zones})
            subnets = await self._ec2.pages("describe_subnets", "Subnets", Filters=wanted)
            zones = [subnet["AvailabilityZone"] for subnet in subnets]
        # A history that starts now holds the price in force in each zone.
        history = await self._ec2.pages(
            "describe_spot_price_history",
            "SpotPriceHistory",
            InstanceTypes=[name],
            ProductDescriptions=["Linux/UNIX"],
            StartTime=datetime.now(UTC),
        )
        usable = [row for row in history if not zones or row["AvailabilityZone"] in zones]
        return [float(row["SpotPrice"]) for row in usable]

    def _warn(self, name: str, cause: str) -> None:
        if not self._warned:
            self._warned = True
            log.warning(
                "cannot look up a price; without one, node types are weighed by their resources",
                instance_type=name,
                error=cause,
            )
