"""What the provider last said of each node type, and the file that keeps it over a restart."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

import structlog

from autoscalerd.catalog.csv_file import format_offerings, parse_offerings
from autoscalerd.catalog.stored import StateFiles
from autoscalerd.config.settings import NodeTypeSettings, Settings
from autoscalerd.model.offering import CatalogEntry
from autoscalerd.model.policy import TypeFacts
from autoscalerd.model.problems import ConfigError
from autoscalerd.setup.hashes import hash_of

log = structlog.get_logger()

CATALOG_FILE = "catalog.json"


@dataclass(frozen=True, slots=True)
class Answer:
    at: float  # Unix seconds
    facts: TypeFacts
    catalog: tuple[CatalogEntry, ...] = ()

    def over(self, earlier: Self | None) -> Self:
        """A driver whose price list is down answers with no prices, and the earlier ones stay."""
        if earlier is None:
            return self
        facts, old = self.facts, earlier.facts
        if facts.price_per_hour is None and not facts.zone_prices:
            facts = replace(facts, price_per_hour=old.price_per_hour, zone_prices=old.zone_prices)
        prices = {(e.instance_type, e.zone, e.market): e.price_per_hour for e in earlier.catalog}
        catalog = tuple(
            replace(e, price_per_hour=prices.get((e.instance_type, e.zone, e.market)))
            if e.price_per_hour is None
            else e
            for e in self.catalog
        )
        return replace(self, facts=facts, catalog=catalog or earlier.catalog)


@dataclass(frozen=True, slots=True)
class _StoredAnswer:
    at: float
    facts: TypeFacts
    catalog: str  # as CSV, which takes a fraction of JSON's memory to read


@dataclass(frozen=True, slots=True)
class _CatalogFile:
    version: Literal[1]
    answers: dict[str, _StoredAnswer]


def machine_key(settings: Settings, node_type: NodeTypeSettings, has_catalog: bool) -> str:
    """An answer still serves after an edit that leaves this the same."""
    requirements = node_type.requirements
    parts = [
        settings.provider.model_dump(exclude_unset=True),
        node_type.name,
        node_type.node_config,
        requirements and requirements.model_dump(exclude_defaults=True),
        has_catalog,
    ]
    return hash_of(parts)[0]


def load_answers(files: StateFiles) -> dict[str, Answer]:
    stored = files.read(CATALOG_FILE, _CatalogFile)
    answers = {}
    for key, answer in stored.answers.items() if stored else ():
        try:
            catalog = parse_offerings(answer.catalog, CATALOG_FILE) if answer.catalog else ()
        except ConfigError as error:
            log.warning("ignoring a stored catalog", cause=str(error.problems[0]))
        else:
            answers[key] = Answer(answer.at, answer.facts, catalog)
    return answers


def store_answers(files: StateFiles, answers: Mapping[str, Answer]) -> None:
    stored = {
        key: _StoredAnswer(a.at, a.facts, format_offerings(a.catalog) if a.catalog else "")
        for key, a in answers.items()
    }
    files.write(CATALOG_FILE, _CatalogFile(1, stored))
