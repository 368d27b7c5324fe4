"""Image and File, which a tool may return anywhere in its result. A sandbox worker imports this."""

import base64
import hashlib
import re
from typing import Any

UNKNOWN_TYPE = "application/octet-stream"
MAX_NAME_LENGTH = 255

_TOKEN = r"[A-Za-z0-9!#$&^_.+-]{1,127}"
_MEDIA_TYPE = re.compile(rf"{_TOKEN}/{_TOKEN}(?: ?;[ -~]{{0,200}})?")
_TEXT_TYPE = re.compile(
    r"text/.*|.*[/+](?:json|xml|yaml)|message/rfc822"
    r"|application/(?:x-(?:ndjson|yaml|sh|tex|latex|subrip)|javascript|sql|toml|graphql)"
)
# A name ends up in headers and on other people's disks, so it has no folder and no control character.
_NOT_IN_A_NAME = re.compile(r"[\x00-\x1f\x7f-\x9f/\\\ud800-\udfff]")
_IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
# Python's own table lacks these before 3.14.
_NEWER_TYPES = {
    ".md": "text/markdown",
    ".yaml": "application/yaml",
    ".yml": "application/yaml",
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


class File:
    """A file in a tool's result. It travels beside the result, where `{"attachment": INDEX}` takes its place.

    `data` is bytes, or text for a type of text. If `media_type` is left out, it follows from the name or the data.
    `uri` and `is_text` keep the address and the form of an MCP server's embedded resource, so that an MCP client
    gets the same block. Raises TypeError or ValueError.

    It is not a dataclass, because `dataclasses.asdict` and Pydantic would take it apart.
    """

    __slots__ = ("data", "is_text", "media_type", "name", "uri")

    def __init__(
        self,
        data: bytes | bytearray | memoryview | str,
        name: str | None = None,
        media_type: str | None = None,
        *,
        uri: str | None = None,
        is_text: bool | None = None,
    ) -> None:
        if not isinstance(data, bytes | bytearray | memoryview | str):
            raise TypeError(f"data must be bytes or text, not {type(data).__name__}")
        if name is not None and not is_file_name(name):
            raise ValueError(
                f"name must be a file's name without a folder, of 1 to {MAX_NAME_LENGTH} characters"
            )
        if media_type is not None and not is_media_type(media_type):
            raise ValueError("media_type must be a media type, such as image/png or application/pdf")
        if not (isinstance(uri, str | None) and isinstance(is_text, bool | None)):
            raise TypeError("uri must be text, and is_text true or false")
        self.data = data.encode() if isinstance(data, str) else bytes(data)
        self.name = name
        fallback = "text/plain" if isinstance(data, str) else UNKNOWN_TYPE
        self.media_type = media_type or _image_type_of(self.data) or _type_for_name(name) or fallback
        self.uri = uri
        self.is_text = is_text
        if isinstance(data, str) and not (is_text or is_text_type(self.base_type)):
            raise TypeError(
                f"the data of {self.base_type} must be bytes; if it is in base64, decode it first, or else encode it"
            )

    @property
    def base_type(self) -> str:
        """The media type in lower case, without parameters such as a charset."""
        return self.media_type.partition(";")[0].strip().lower()

    @property
    def text(self) -> str | None:
        """The content, if it is text in UTF-8."""
        if not (is_text_type(self.base_type) if self.is_text is None else self.is_text):
            return None
        try:
            text = self.data.decode()
        except UnicodeDecodeError:
            return None
        return text if self.is_text or "\0" not in text else None  # UTF-16 can pass for UTF-8 with NULs.

    @property
    def image_type(self) -> str | None:
        """Its type, if that is one of the four that browsers and models take. The first bytes count most."""
        if not self.base_type.startswith("image/"):
            return None
        return _image_type_of(self.data) or (self.base_type if self.base_type in _IMAGE_SIGNATURES else None)

    def suggested_name(self, stem: str) -> str:
        """Its name, or else one with the usual extension for its type."""
        if self.name:
            return self.name
        import mimetypes

        is_known = self.base_type != UNKNOWN_TYPE
        return stem + ((is_known and mimetypes.guess_extension(self.base_type)) or "")

    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    def document(self) -> dict[str, Any]:
        """The file as a reply lists it."""
        resource = {"uri": self.uri, "is_text": self.is_text}
        document = {"name": self.name, "media_type": self.media_type, "data": self.base64()}
        return document | {key: value for key, value in resource.items() if value is not None}

    def summary(self) -> dict[str, Any]:
        """What the audit log keeps of it."""
        digest = hashlib.sha256(self.data).hexdigest()
        return {"name": self.name, "media_type": self.media_type, "bytes": len(self.data), "sha256": digest}

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """Lets a Pydantic model have a field of this type."""
        from pydantic_core import core_schema

        convert = image_from_argument if issubclass(cls, Image) else file_from_argument
        return core_schema.no_info_plain_validator_function(
            lambda value: value if isinstance(value, cls) else convert(value)
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> Any:
        return argument_schema()

    def _fields(self) -> tuple[Any, ...]:
        return self.data, self.name, self.media_type, self.uri, self.is_text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash(self._fields())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name or 'without a name'}, {self.media_type}, {len(self.data):,} bytes>"


class Image(File):
    """A picture in a tool's result, for a model to look at. PNG, JPEG, GIF and WebP need no `media_type`."""

    __slots__ = ()

    def __init__(self, data: bytes | bytearray | memoryview | str, media_type: str | None = None) -> None:
        super().__init__(data, None, media_type)
        if not self.base_type.startswith("image/"):
            raise ValueError("an Image needs a media_type such as image/png; for anything else, use File")


def file_from_document(document: Any) -> File:
    """The inverse of `File.document`. Raises TypeError or ValueError, since the document may be from anyone."""
    if not isinstance(document, dict) or not isinstance(document.get("data"), str):
        raise TypeError("a file must be an object with its data in base64")
    data = base64.b64decode(document["data"], validate=True)
    name, media_type, uri = document.get("name"), document.get("media_type"), document.get("uri")
    file = File(data, name, media_type, uri=uri, is_text=document.get("is_text"))
    is_image = name is None and uri is None and file.base_type.startswith("image/")
    return Image(data, file.media_type) if is_image else file


def argument_schema() -> dict[str, Any]:
    """The JSON in which a model, a program or an earlier step supplies a file."""
    return {
        "type": "object",
        "description": "A file. Give its content either as text, or in base64 as data.",
        "properties": {
            "name": {"type": ["string", "null"], "examples": ["notes.txt"]},
            "media_type": {"type": "string"},
            "text": {"type": "string"},
            "data": {"type": "string", "contentEncoding": "base64"},
        },
        "additionalProperties": False,
    }


def file_from_argument(value: Any, default_type: str | None = None) -> File:
    """Raises ValueError, with words that tell the caller how to mend the argument."""
    contents = [key for key in ("text", "data") if isinstance(value, dict) and value.get(key) is not None]
    if len(contents) != 1 or not isinstance(content := value[contents[0]], str):
        raise ValueError(
            'give either its text, as in {"name": "a.txt", "text": "..."}, or its data in base64'
        )
    name, media_type = value.get("name"), value.get("media_type") or default_type
    if contents == ["text"]:
        file = File(content, name, media_type, is_text=True)
        return File(file.data, name, file.media_type)
    try:
        data = base64.b64decode("".join(content.split()), validate=True)
    except ValueError:
        raise ValueError("its data is not base64; to send text as it is, use text in place of data") from None
    return File(data, name, media_type)


def image_from_argument(value: Any) -> Image:
    file = file_from_argument(value)
    return Image(file.data, file.media_type)


def is_file_name(name: Any) -> bool:
    is_short_text = isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH
    return is_short_text and name not in (".", "..") and not _NOT_IN_A_NAME.search(name)


def safe_name(given: str) -> str | None:
    """A name from elsewhere, without any folder. A long one keeps its end, where the extension is."""
    name = _NOT_IN_A_NAME.sub("_", given.replace("\\", "/").rpartition("/")[2].strip())[-MAX_NAME_LENGTH:]
    return name if is_file_name(name) else None


def is_media_type(text: Any) -> bool:
    return isinstance(text, str) and bool(_MEDIA_TYPE.fullmatch(text))


def is_text_type(base_type: str) -> bool:
    return bool(_TEXT_TYPE.fullmatch(base_type))


def _image_type_of(data: bytes) -> str | None:
    return next((name for name, signature in _IMAGE_SIGNATURES.items() if re.match(signature, data)), None)


def _type_for_name(name: str | None) -> str | None:
    if not name or "." not in name:
        return None
    import mimetypes

    # The functions of `mimetypes` read the system's files, which a sandbox worker cannot.
    extension = "." + name.rpartition(".")[2].lower()
    return _NEWER_TYPES.get(extension) or mimetypes.types_map.get(extension)
