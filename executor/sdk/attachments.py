"""How files travel beside a result, which stays JSON. A sandbox worker imports this.

A kind's `run` returns a JSON value that may hold `File` objects at any depth, or a `RichResult`. The pipeline calls
`detach`, which puts `{"attachment": INDEX}` in each file's place and notes the path to it. `reattach` goes by those
paths alone, so a user's own JSON that looks the same stays data. A tool that calls another gets the files back in
place, and its own result is numbered afresh.

None of this runs for a result without files: encoding a File as JSON raises TypeError, and only then does anyone look.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from executor.sdk.files import File, file_from_document

Path = list[str | int]


@dataclass(frozen=True)
class Link:
    """The address of a resource whose content is not included: MCP's `resource_link`."""

    uri: str
    name: str
    title: str | None = None
    description: str | None = None
    media_type: str | None = None
    size: int | None = None


@dataclass(frozen=True)
class Block:
    """One part of a RichResult's content, with MCP's `annotations` for it, such as its audience."""

    item: str | File | Link
    annotations: dict[str, Any] | None = None


@dataclass(frozen=True)
class RichResult:
    """What a kind returns if it has content to show besides its value, as an MCP server's reply does.

    `value` is the reply's `result`. It is checked against `returns`, and is what another tool gets. It may hold
    files, and one that is also in `content` travels once. `content` is what a model reads in place of the value's
    JSON text: the MCP door gives these blocks in this order, and REST lists them as `content`. Without
    `is_structured`, the MCP door leaves out `structuredContent`, unless the tool has a `returns` schema.
    """

    value: Any
    content: Sequence[Block]
    is_structured: bool = True


@dataclass
class Attachments:
    """All that travels beside one result."""

    indexes: dict[File, int] = field(default_factory=dict)  # Equal files share an index.
    # The result has `{"attachment": INDEX}` at each of these.
    paths: list[Path] = field(default_factory=list)
    # A RichResult's blocks. Their `type` is `text`, `attachment` or `link`.
    content: list[dict[str, Any]] | None = None
    is_structured: bool = True

    @property
    def files(self) -> list[File]:
        return list(self.indexes)

    def index_of(self, file: File) -> int:
        """Adds the file if it is new."""
        return self.indexes.setdefault(file, len(self.indexes))

    def reply_fields(self) -> dict[str, Any]:
        """What a reply gains."""
        files = {"attachments": [file.document() for file in self.indexes]} if self.indexes else {}
        return files if self.content is None else files | {"content": self.content}

    def layout(self) -> dict[str, Any]:
        """What `restored` needs besides the reply's fields."""
        return {"paths": self.paths, "is_structured": self.is_structured}

    @classmethod
    def restored(cls, fields: dict[str, Any]) -> "Attachments":
        """Reads the union of `reply_fields` and `layout`."""
        files = map(file_from_document, fields.get("attachments", ()))
        indexes = {file: index for index, file in enumerate(files)}
        return cls(indexes, fields["paths"], fields.get("content"), fields["is_structured"])


def detach(result: Any, attachments: Attachments | None = None) -> tuple[Any, Attachments]:
    """Returns a copy of the result that is plain JSON, and what was taken out. It can add to earlier attachments."""
    attachments = attachments or Attachments()
    if not isinstance(result, RichResult):
        return _detached(result, [], attachments), attachments
    value = _detached(result.value, [], attachments)
    attachments.content = [_block_document(block, attachments) for block in result.content]
    attachments.is_structured = result.is_structured
    return value, attachments


def _detached(value: Any, path: Path, attachments: Attachments) -> Any:
    if isinstance(value, File):
        attachments.paths.append(path)
        return {"attachment": attachments.index_of(value)}
    if isinstance(value, dict):
        return {key: _detached(item, [*path, key], attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_detached(item, [*path, index], attachments) for index, item in enumerate(value)]
    return value


def _block_document(block: Block, attachments: Attachments) -> dict[str, Any]:
    document: dict[str, Any]
    if isinstance(block.item, File):
        document = {"type": "attachment", "attachment": attachments.index_of(block.item)}
    elif isinstance(block.item, Link):
        document = {"type": "link"} | dataclasses.asdict(block.item)
    else:
        document = {"type": "text", "text": block.item}
    document["annotations"] = block.annotations
    return {key: value for key, value in document.items() if value is not None}


def reattach(result: Any, attachments: Attachments | None) -> Any:
    """Returns a copy of the result with its files back in place."""
    if attachments is None:
        return result
    files = attachments.files
    holder = [copied(result)]
    for path in attachments.paths:
        parent: Any = holder
        *steps, last = [0, *path]
        for step in steps:
            parent = parent[step]
        parent[last] = files[parent[last]["attachment"]]
    return holder[0]


def copied(value: Any) -> Any:
    """A copy of the lists and objects in a value. Its files are shared."""
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    return [copied(item) for item in value] if isinstance(value, list) else value


def pack(value: Any) -> dict[str, Any]:
    """A value with files as plain JSON, for another process."""
    result, attachments = detach(value)
    return {"result": result} | attachments.reply_fields() | attachments.layout()


def unpack(packed: Any) -> Any:
    """The inverse of `pack`. Raises ValueError, since a sandbox worker may send anything."""
    try:
        return reattach(packed["result"], Attachments.restored(packed))
    except (TypeError, LookupError, AttributeError) as error:
        raise ValueError("These are not packed attachments.") from error
