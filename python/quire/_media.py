"""Turns the images, videos and sounds that a program holds into the URLs that the library's routes take."""

import io
import os
from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from quire.speech import file_bytes


def with_media_urls(fields: dict[str, Any]) -> dict[str, Any]:
    if data := fields.get("multi_modal_data"):
        lists = {
            kind: given if isinstance(given, list) else [given] for kind, given in data.items() if given is not None
        }
        return fields | {"multi_modal_data": {kind: [_url(kind, each) for each in lists[kind]] for kind in lists}}
    if isinstance(messages := fields.get("messages"), list | tuple):
        return fields | {"messages": [_message(message) for message in messages]}
    return fields


def _message(message: Any) -> Any:
    if not isinstance(message, Mapping) or not isinstance(message.get("content"), list | tuple):
        return message
    return {**message, "content": [_part(part) for part in message["content"]]}


def _part(part: Any) -> Any:
    if not isinstance(part, Mapping) or "image_pil" not in part:
        return part
    return {"type": "image_url", "image_url": _url("image", part["image_pil"])}


def _url(kind: str, medium: Any) -> str:
    if isinstance(medium, str) and medium.startswith(("data:", "http://", "https://", "file://")):
        return medium
    if isinstance(medium, str | os.PathLike):
        medium = Path(medium).read_bytes()
    elif kind == "image" and hasattr(type(medium), "__array_interface__"):
        medium = _png(medium)
    elif kind == "audio" and isinstance(medium, tuple) and len(medium) == 2:
        medium = file_bytes(medium)
    elif not isinstance(medium, bytes | bytearray | memoryview):
        also = {"image": ", a Pillow image or an array", "audio": ", or samples with their rate"}.get(kind, "")
        raise TypeError(f"multi_modal_data's {kind} must be a path, a URL or a file's bytes{also}, not {type(medium)}")
    return "data:;base64," + b64encode(medium).decode()


def _png(pixels: Any) -> bytes:
    from PIL import Image  # Whoever has such an image has Pillow, which Quire does not depend on.

    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    exif = image.getexif()
    if image.mode not in ("1", "L", "LA", "I;16", "P", "RGB", "RGBA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1, exif=exif, icc_profile=None)
    return file.getvalue()
