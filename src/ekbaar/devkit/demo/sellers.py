"""The demo's sellers and their goods. All are invented."""

from dataclasses import dataclass

from ekbaar.core.gst import STATES, check_character
from ekbaar.devkit.stack.client import Json


@dataclass(frozen=True, slots=True)
class Seller:
    id: str
    name: str
    state: str
    pan: str
    commission_bps: int
    gst_bps: int
    prices_rupees: tuple[int, ...]  # GST included

    def details(self) -> Json:
        gstin, prefix = f"{self.state}{self.pan}1Z", STATES[self.state].pin_prefixes[0]
        return {
            "name": self.name,
            "commission_bps": self.commission_bps,
            "pan": self.pan,
            "gstin": gstin + check_character(gstin),
            "legal_name": self.name,
            "address": {"street": "1 Sample Road", "city": "Sample Town", "pin": f"{prefix}0001"},
        }

    def order(self, rupees: int) -> Json:
        taxable_paise = rupees * 100 * 10_000 // (10_000 + self.gst_bps)
        return {"seller_id": self.id, "amount_paise": rupees * 100, "taxable_paise": taxable_paise}


# These get no background traffic, so the balances that the scenario prints are easy to follow.
SILKS = Seller("mysuru-silks", "Mysuru Silks Pvt Ltd", "29", "ZZZCZ9999Z", 1000, 1800, (1180,))
WOOL = Seller("leh-wool", "Leh Wool Works", "38", "ZZZPZ9999Z", 800, 500, (525,))
# It is paid weekly, under a reserve, and has only the scenario's one cart.
LAMPS = Seller("khurja-lamps", "Khurja Lamps and Books LLP", "09", "ZZZFZ0009Z", 1000, 1800, (1180,))

OTHER_SELLERS = (
    Seller("jaipur-prints", "Jaipur Block Prints LLP", "08", "ZZZFZ0001Z", 1200, 500, (649, 899, 1299, 1899)),
    Seller("nilgiri-tea", "Nilgiri Tea Estates Pvt Ltd", "33", "ZZZCZ0002Z", 800, 500, (249, 349, 499, 799)),
    Seller("noida-gadgets", "Noida Gadgets Pvt Ltd", "09", "ZZZCZ0003Z", 500, 1800, (799, 1499, 2999, 12999)),
    Seller("kochi-spices", "Kochi Spice Traders", "32", "ZZZFZ0004Z", 900, 500, (149, 229, 399, 549)),
    Seller("kolhapur-soles", "Kolhapur Soles", "27", "ZZZPZ0005Z", 1200, 500, (899, 1199, 1749)),
    Seller("moradabad-brass", "Moradabad Brass House", "09", "ZZZFZ0006Z", 1100, 500, (599, 1450, 3200)),
    Seller("kutch-crafts", "Kutch Crafts Collective", "24", "ZZZFZ0007Z", 700, 500, (450, 980, 2400)),
    Seller("peenya-kitchen", "Peenya Kitchenware Pvt Ltd", "29", "ZZZCZ0008Z", 1000, 1800, (499, 1099, 4299)),
)
