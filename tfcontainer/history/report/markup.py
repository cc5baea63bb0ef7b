"""A page is built as a tree of elements, so users' text cannot become markup."""

from xml.etree.ElementTree import Element, SubElement


def add(parent: Element, tag: str, text: str = "", kind: str = "", **attributes: object) -> Element:
    """Adds a child element, and returns it. `kind` is its CSS class."""
    named = {key.replace("_", "-"): str(value) for key, value in attributes.items()}
    element = SubElement(parent, tag, named | ({"class": kind} if kind else {}))
    element.text = text
    return element
