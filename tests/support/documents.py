"""Settings from a cluster file that is in memory, under the rules of its provider."""

from autoscalerd.config.loader import load_document
from autoscalerd.providers.registry import find_file_rules


def settings_from_document(document):
    return load_document(document, find_file_rules).settings
