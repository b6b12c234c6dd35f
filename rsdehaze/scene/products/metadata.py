"""Products' metadata files, read without trusting them."""

import math
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from rsdehaze.errors import SourceError


def parse_xml(content: bytes, name: str) -> Element:
    """Tags lose their namespaces, which change with every version of a format. Entities are refused."""
    try:
        root = ElementTree.fromstring(content, forbid_dtd=True)
    except (ParseError, ValueError, LookupError) as error:
        raise SourceError(f"{name} is not valid metadata: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def text_of(root: Element, *tags: str) -> str | None:
    """The text of the first element with one of these names."""
    return next(((element.text or "").strip() for tag in tags for element in root.iter(tag)), None)


def parse_mtl(content: bytes, name: str) -> dict[str, dict[str, str]]:
    """Values by group and key, since Level-2 files repeat their keys with Level-1 values in other groups."""
    groups: dict[str, dict[str, str]] = {}
    within: list[str] = []
    for line in content.decode("utf-8-sig", "replace").splitlines():
        key, _, value = (part.strip().strip('"') for part in line.partition("="))
        if key == "GROUP":
            within.append(value)
        elif key == "END_GROUP" and within:
            within.pop()
        elif within and value:
            groups.setdefault(within[-1], {})[key] = value
    if within or not groups:
        raise SourceError(f"{name} is not valid metadata: {'it is cut short' if within else 'it has no GROUP'}")
    return groups


def number(text: str | None, key: str, name: str, low: float = -1e9, high: float = 1e9) -> float:
    if text is None:
        raise SourceError(f"{name} is not valid metadata: it has no {key}")
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not low <= value <= high:
        raise SourceError(f"{name} is not valid metadata: {key} cannot be {text[:40]!r}")
    return value


def positive(text: str | None, key: str, name: str) -> float:
    return number(text, key, name, 1e-12)
