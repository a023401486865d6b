"""What a buyer's browser opens: a stand-in for Cashfree's JavaScript SDK, and the pages that it leads to."""

from ekbaar.sandbox.buyer_page import buyer_page
from ekbaar.sandbox.cashfree.conventions import find
from ekbaar.sandbox.cashfree.errors import not_found
from ekbaar.sandbox.cashfree.instruments import customer_of
from ekbaar.sandbox.cashfree.state import Order, State
from ekbaar.sandbox.wire import Reply, Request

# Of the real SDK, only the call that redirects the whole page. It fails by its result, and never throws.
_SDK = b"""{
  const sessions = new URL("pg/view/sessions/", document.currentScript.src);
  window.Cashfree = () => ({
    async checkout({ paymentSessionId }) {
      if (!paymentSessionId?.startsWith("session_")) return { error: { code: "payment_session_id_invalid" } };
      location.assign(new URL(paymentSessionId, sessions));
      return { redirect: true };
    },
  });
}
"""


def sdk(state: State, request: Request) -> Reply:
    return Reply(200, _SDK, "text/javascript")


def open_session(state: State, request: Request) -> Reply:
    """Opening it makes no payment: the buyer has yet to try."""
    orders = state.orders_by_session[request.params["session"]]
    if not orders:
        raise not_found("order")
    return _page(state, orders[0])


def open_payment(state: State, request: Request) -> Reply:
    return _page(state, state.orders[find(state.payments, request, "payment").order_id])


def _page(state: State, order: Order) -> Reply:
    cards = state.cards.usable(customer_of(state, order))
    return buyer_page(order.id, order.amount_paise, order.meta.return_url, cards=cards)
