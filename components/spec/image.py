"""The spec's `image` section."""

from components.spec.base import Section


class ImageSection(Section):
    ref: str | None = None
    """An image that exists already. Nothing is built."""
