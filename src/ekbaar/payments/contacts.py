"""A buyer's phone and email. A checkout holds them encrypted, with a keyed hash of each by which it is found.

An aggregator's page is often filled in with them, so a next action's fields are encrypted too.
"""

import msgspec
from msgspec import Struct

from ekbaar.core.vault import Vault
from ekbaar.payments.records import Checkout, IssuedAction, Payment
from ekbaar.providers.interface.gateway import GatewayNextAction


class Contacts(Struct, frozen=True):
    """Both are empty once the buyer is erased."""

    phone: str = ""  # as `parse_phone` gives it
    email: str = ""  # or if the buyer has none


def hash_phone(vault: Vault, phone: str) -> int:
    return vault.short_hash(f"phone {phone}".encode())


def hash_email(vault: Vault, email: str) -> int:
    """It ignores the case of ASCII letters."""
    return vault.short_hash(f"email {email}".encode().lower())


def encrypt_contacts(vault: Vault, checkout_id: str, contacts: Contacts) -> str:
    """In the form that a `bytea` has in JSON."""
    return "\\x" + vault.encrypt_bulk(f"{contacts.phone} {contacts.email}".encode(), checkout_id).hex()


def contacts_of(vault: Vault, checkout: Checkout) -> Contacts:
    if checkout.contacts_ciphertext is None:
        return Contacts()
    ciphertext = bytes.fromhex(checkout.contacts_ciphertext.removeprefix("\\x"))
    return Contacts(*vault.decrypt_bulk(ciphertext, checkout.id).decode().split(" ", 1))


def encrypt_next_action(vault: Vault, payment_id: str, action: GatewayNextAction) -> IssuedAction:
    ciphertext = vault.encrypt_bulk(msgspec.json.encode(action.fields), payment_id) if action.fields else None
    return IssuedAction(action.kind, action.uri, ciphertext)


def next_action_of(vault: Vault, payment: Payment) -> GatewayNextAction | None:
    if (issued := payment.next_action) is None:
        return None
    fields = vault.decrypt_bulk(issued.fields_ciphertext, payment.id) if issued.fields_ciphertext else b"{}"
    return GatewayNextAction(issued.kind, issued.uri, msgspec.json.decode(fields))
