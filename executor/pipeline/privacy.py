"""What must stay out of a call's record, because of the tools that it may mean or lead to."""

from collections.abc import Iterator

from executor.call.request import Call
from executor.call.state import Privacy, Resolution
from executor.catalog.compiled import CompiledVersion
from executor.catalog.entries import CatalogEntry, compiled_version
from executor.catalog.lookup import Catalog
from executor.pipeline.redaction import note_redaction
from executor.pipeline.secret_inputs import secret_inputs
from registry.models import ToolVersion

# A request that cannot be read may have pinned any version. This many of the newest are taken into account.
_MAX_GUESSED_VERSIONS = 20


def note_privacy(catalog: Catalog, call: Call, resolution: Resolution, privacy: Privacy) -> None:
    """Whatever any version that the caller may have meant keeps out of a record must stay out of this one."""
    for version in _versions_meant(catalog, call, resolution):
        inputs = None
        if version.plan.tools:
            inputs = secret_inputs(catalog, version)
            privacy.secret_inputs |= inputs
            privacy.reaches_unstored_tool |= _reaches_unstored_tool(catalog, version)
        if inputs or version.takes_secrets:
            privacy.versions_with_secrets.append(version)
    note_redaction(catalog, call, resolution, privacy)
    privacy.is_known = True


def _versions_meant(catalog: Catalog, call: Call, resolution: Resolution) -> Iterator[CompiledVersion]:
    """A version may come more than once."""
    if resolution.version:
        yield resolution.version
    for entry in (resolution.entry, *resolution.lookalikes):
        if entry is None:
            continue
        # The live versions count beside the one that runs, since they may treat more values as secret.
        if entry.canary or entry.version is not resolution.version:
            yield from entry.live_versions
        if call.refusal or (resolution.refusal and call.version):
            yield from _earlier_versions(catalog, entry, call.version)


def _earlier_versions(catalog: Catalog, entry: CatalogEntry, pinned: int | None) -> list[CompiledVersion]:
    """The pinned version even if it cannot be called, or without one, the newest that were ever published."""

    def load_ids() -> dict[int, int]:
        versions = ToolVersion.objects.filter(tool_id=entry.tool_id, published_at__isnull=False)
        return dict(versions.order_by("-number").values_list("number", "pk"))

    def load(version_id: int) -> CompiledVersion:
        return catalog.remember(("version", version_id), lambda: compiled_version(version_id))

    ids_by_number = catalog.remember(("versions ever published", entry.tool_id), load_ids)
    numbers = [pinned] if pinned else list(ids_by_number)[:_MAX_GUESSED_VERSIONS]
    return [load(ids_by_number[number]) for number in numbers if number in ids_by_number]


def _reaches_unstored_tool(catalog: Catalog, version: CompiledVersion) -> bool:
    """Access is ignored, since a call that is refused on the way was still sent that tool's values."""

    def search() -> bool:
        return not all(entry.store_values for entry in catalog.reachable_ignoring_access(version))

    return catalog.remember(("reaches an unstored tool", version.digest), search)
