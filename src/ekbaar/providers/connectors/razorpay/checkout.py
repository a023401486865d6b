"""Razorpay's two pages for buyers: the hosted form, which needs no JavaScript, and Standard Checkout."""

from ekbaar.core.settings import ProviderSettings
from ekbaar.providers.connectors.razorpay.api import LIVE_URL
from ekbaar.providers.interface.gateway import Attempt, GatewayNextAction, Order

_SCRIPT_URL = "https://checkout.razorpay.com/v1/checkout.js"

# It shows only the method that the buyer chose, and sends them back to us whether they pay or close it.
OPEN_STANDARD_CHECKOUT = """
new Razorpay({
  key: fields.key_id,
  order_id: fields.order_id,
  amount: Number(fields.amount),
  currency: fields.currency,
  name: fields.name,
  customer_id: fields.customer_id,
  remember_customer: Boolean(fields.customer_id),
  prefill: {method: fields.method, contact: fields.contact, email: fields.email},
  config: {display: {sequence: [fields.method], preferences: {show_default_blocks: false}}},
  callback_url: fields.callback_url,
  modal: {ondismiss: () => location.assign(fields.callback_url)},
}).open();
"""


def hosted_next_action(settings: ProviderSettings, attempt: Attempt, order: Order) -> GatewayNextAction:
    """The form has no UPI intent, and no saved cards."""
    host = settings.base_url or LIVE_URL
    fields = {
        "key_id": settings.key_id,
        "order_id": order.id,
        "amount": str(attempt.amount_paise),
        "currency": "INR",
        "name": attempt.shop_name,
        "method": "upi" if attempt.method.is_upi else attempt.method.value,
        "callback_url": attempt.return_url,
    }
    if attempt.customer_id:
        fields["customer_id"] = attempt.customer_id
    if attempt.method.is_upi or attempt.customer_id:
        fields |= {"contact": attempt.buyer_phone, "email": attempt.buyer_email}
        # Razorpay has one host for live and test keys alike, so any other is a sandbox, with its own script.
        usual_script_url = _SCRIPT_URL if host == LIVE_URL else f"{host}/checkout.js"
        return GatewayNextAction("script", settings.checkout_script_url or usual_script_url, fields)
    fields |= {
        "prefill[contact]": attempt.buyer_phone,
        "prefill[email]": attempt.buyer_email,
        "cancel_url": attempt.return_url,
    }
    return GatewayNextAction("form", f"{host}/v1/checkout/embedded", fields)
