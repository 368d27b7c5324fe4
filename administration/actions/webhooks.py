"""Saving, testing and deleting webhooks. No secret leaves here except encrypted."""

import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from administration.actions.connections import MissingSecrets
from administration.actions.owners import set_owner
from administration.changes import changing, log_change, require, require_somewhere
from administration.publishing import documents
from administration.publishing.definitions import name_mistakes
from executor.alerts import events, messages, outbox, sending, tool_health
from executor.connections.addresses import http_url_problem
from executor.connections.credentials import HIDDEN, is_placeholder
from executor.core.errors import Detail, Failure, invalid_definition, mistake, printable
from executor.storage import vault
from registry.identity import MANAGE_WEBHOOKS, Identity
from registry.models import ToolHealth, Webhook, WebhookDelivery
from registry.models.webhooks import SLACK, WebhookQuerySet
from registry.names import ROLE_NAME

_MIN_SECRET_LENGTH = 16
_SECRET_ADVICE = 'Make one with: echo "whsec_$(openssl rand -base64 32)"'


class SavedWebhook(NamedTuple):
    webhook: Webhook
    created: bool


class _Secrets(NamedTuple):
    """What `Webhook.sealed` holds, under these field names."""

    url: str = ""
    secret: str | None = None


def visible_webhooks(actor: Identity) -> WebhookQuerySet:
    require_somewhere(actor, MANAGE_WEBHOOKS, "Managing webhooks")
    return Webhook.objects.managed_by(actor).select_related("owner")


def find_webhook(actor: Identity, name: str) -> Webhook:
    if webhook := visible_webhooks(actor).named(name).first():
        return webhook
    raise Failure("not_found", f"There is no webhook named '{printable(name, 80)}' that you manage.")


def save_webhook(
    actor: Identity, name: str, document: Any, references: dict[str, str] | None = None
) -> SavedWebhook:
    """Create or replace a webhook. The owner and the secrets stay if they are left out, as do hidden secrets.

    `references` holds, by field, the ${VARIABLE} that `apply` filled it from. An export repeats them.
    """
    require_somewhere(actor, MANAGE_WEBHOOKS, "Managing webhooks")
    mistakes = name_mistakes(name, document, ROLE_NAME)
    if mistakes := mistakes + documents.mistakes_in(document, documents.WEBHOOK, hide_values=True):
        raise invalid_definition(mistakes)
    wanted = documents.defaults(documents.WEBHOOK) | document
    with changing():
        webhook = Webhook.objects.named(name).first() or Webhook(name=name, shown={})
        before = webhook.document() if webhook.pk else None
        set_owner(actor, webhook, document, MANAGE_WEBHOOKS, "webhook")
        stored = _Secrets(**vault.decrypt_connection(webhook.sealed)) if before else _Secrets()
        secrets = _with_stored_secrets(webhook, wanted, stored)
        if (
            mistakes := _url_mistakes(secrets.url)
            + _secret_mistakes(secrets.secret)
            + _event_mistakes(webhook, wanted)
        ):
            raise invalid_definition(mistakes)
        if wanted["allow_private"] and not (webhook.allow_private and secrets.url == stored.url):
            require(actor, MANAGE_WEBHOOKS, None, "Sending to a private address")
        # A change of format must not reveal an address to someone who only sent the placeholder back.
        stays_hidden = secrets.url == stored.url and webhook.shown["url"].endswith(f"/{HIDDEN}")
        webhook.shown = {
            "url": _shown_url(secrets.url, has_secret_path=wanted["format"] == SLACK or stays_hidden),
            "secret": secrets.secret and HIDDEN,
        }
        if secrets != stored:
            webhook.sealed = vault.encrypt_connection(secrets._asdict())
        if references is not None:
            # These are stored unencrypted, so one that also holds part of a secret is not kept.
            webhook.references = {field: text for field, text in references.items() if is_placeholder(text)}
        elif secrets.url != stored.url:
            webhook.references.pop("url", None)
        webhook.events = [event for event in events.EVENTS if event in wanted["events"]]
        webhook.format = wanted["format"]
        webhook.allow_private = wanted["allow_private"]
        webhook.save()
        after = webhook.document()
        if before and secrets != stored:
            after["secrets_changed"] = True
        if before and webhook.owner_name not in (None, before["owner"]):
            webhook.deliveries.all().delete()  # They are about what the new owner may not see.
        log_change(actor, "update" if before else "create", "webhook", name, before, after)
        _forget_unwatched_tools()
    return SavedWebhook(webhook, created=before is None)


def _with_stored_secrets(webhook: Webhook, wanted: dict[str, Any], stored: _Secrets) -> _Secrets:
    url = wanted.get("url", HIDDEN).strip()
    if url in (HIDDEN, webhook.shown.get("url")):
        url = stored.url
    secret = wanted.get("secret", HIDDEN)
    secret = stored.secret if secret == HIDDEN else (secret or "").strip() or None
    missing = []
    if not url or url.endswith(HIDDEN):
        missing.append(mistake("url", "Enter the whole address."))
    if secret is None and wanted["format"] != SLACK:
        missing.append(mistake("secret", f"Needed, to sign the messages. {_SECRET_ADVICE}"))
    if missing:
        raise MissingSecrets(missing)
    return _Secrets(url, secret)


def _url_mistakes(url: str) -> list[Detail]:
    address, _, query = url.partition("?")
    if "${" in url:
        return [
            mistake("url", "Variables are filled in only by the apply command. Write the address itself.")
        ]
    if "#" in url or re.match(r"[^/]*//[^/]*@", address) or not re.fullmatch(r"[\x21-\x7e]*", query):
        return [mistake("url", "Must be in ASCII, with no user, password or #. A token may go in the query.")]
    problem = http_url_problem(address)
    return [mistake("url", problem)] if problem else []


def _secret_mistakes(secret: str | None) -> list[Detail]:
    if secret is None:
        return []
    if is_placeholder(secret):
        return [
            mistake("secret", "Variables are filled in only by the apply command. Write the secret itself.")
        ]
    if len(secret.removeprefix(messages.SECRET_PREFIX)) < _MIN_SECRET_LENGTH:
        return [mistake("secret", f"Must have at least {_MIN_SECRET_LENGTH} characters. {_SECRET_ADVICE}")]
    try:
        messages.signing_key(secret)
    except ValueError:
        return [mistake("secret", f"What follows whsec_ must be base64. {_SECRET_ADVICE}")]
    return []


def _event_mistakes(webhook: Webhook, wanted: dict[str, Any]) -> list[Detail]:
    if webhook.owner and events.VERIFICATION_FAILED in wanted["events"]:
        message = f"{events.VERIFICATION_FAILED} is about the whole installation, so it needs a webhook with no owner."
        return [mistake("events", message)]
    return []


def _shown_url(url: str, *, has_secret_path: bool) -> str:
    """Whoever knows a Slack address can post to it, and other receivers put a token into the query."""
    parts = urlsplit(url)
    if has_secret_path or parts.hostname == "hooks.slack.com":
        return f"{parts.scheme}://{parts.netloc}/{HIDDEN}"
    return f"{url.partition('?')[0]}?{HIDDEN}" if parts.query else url


def delete_webhook(actor: Identity, name: str) -> None:
    """Its deliveries go with it, even those that are not sent yet."""
    with changing():
        webhook = find_webhook(actor, name)
        log_change(actor, "delete", "webhook", name, webhook.document(), None)
        # The lock keeps another transaction from adding a delivery between the two deletions.
        Webhook.objects.select_for_update().get(pk=webhook.pk).delete()
        _forget_unwatched_tools()


def _forget_unwatched_tools() -> None:
    """Nothing updates these rows while no webhook asks, so a later one would start from old news."""
    if not any(map(outbox.listeners, tool_health.EVENTS)):
        ToolHealth.objects.all().delete()


def test_webhook(actor: Identity, name: str) -> WebhookDelivery:
    return sending.send_test(find_webhook(actor, name), actor.name)
