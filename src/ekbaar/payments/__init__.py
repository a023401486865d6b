"""Pay-in: checkouts, attempts to pay them, refunds and disputes.

A service (`checkouts`, `attempts`, `refunds`, `disputes`, `seller_orders`, `webhooks`, `status_checks`) passes a
function from `rules` to `unit_of_work`, which loads the checkout, runs the rule, and saves the result with the SQL
in `store`. Services call aggregators only between such transactions.
"""
