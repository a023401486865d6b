"""The English text for each stage and payment method. Templates translate it when they show it."""

from ekbaar.app.pay_page.screens import Stage
from ekbaar.core.methods import Method
from ekbaar.payments.languages import translatable as _

HEADINGS = {
    Stage.QUEUING: _("You are in the queue"),
    Stage.CHOOSING: _("Choose how to pay"),
    Stage.UPI_APP: _("Pay in your UPI app"),
    Stage.UPI_QR: _("Scan to pay"),
    Stage.HOSTED_PAGE: _("Waiting for your payment"),
    Stage.STARTING: _("Starting your payment"),
    Stage.PROCESSING: _("Payment processing"),
    Stage.FAILED: _("Payment not completed"),
    Stage.PAID: _("Payment successful"),
    Stage.LATE: _("Waiting for the shop"),
    Stage.EXPIRED: _("This order has expired"),
    Stage.CANCELLED: _("This order was cancelled"),
}

METHOD_HINTS = {
    Method.UPI_INTENT: _("Google Pay, PhonePe and others"),
    Method.UPI_QR: _("Scan with any UPI app"),
    Method.CARD: _("Credit or debit"),
    Method.NETBANKING: _("On your bank's website"),
    Method.WALLET: _("From your wallet's balance"),
}
