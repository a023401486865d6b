"""A finance team that pays by bank file, and its bank."""

from urllib.parse import urlencode

from tests.backoffice.recon.conftest import Finance
from tests.market import DAY, bearer, order

ACCOUNTS = {"silks": "001111111111", "wool": "002222222222"}
HEADER = "Reference,Account,Amount,Status,UTR,Reason\n"

_REFUND_TRIES = 4


class Bank(Finance):
    def __init__(self, market):
        super().__init__(market)
        self._copies = {}

    async def draft(self, **earnings):
        """Each seller earns this, and a run makes its file."""
        for seller_id, paise in earnings.items():
            await self.market.earn(seller_id, paise)
        run = await self.market.post("/payout-runs")
        await self.market.wait()
        (file,) = (await self.market.get(f"/bank-files?run_id={run['id']}"))["items"]
        return file

    async def release(self, file, **more):
        await self.market.approved("release_bank_file", bank_file_id=file["id"], **more)
        return await self.reload(file)

    async def reload(self, file):
        return await self.market.get(f"/bank-files/{file['id']}")

    async def files(self):
        return (await self.market.get("/bank-files"))["items"][::-1]

    async def payouts(self, file):
        """By seller."""
        return {each["seller_id"]: each for each in await self.market.payouts(bank_file_id=file["id"])}

    async def statuses(self, file):
        return {seller_id: each["status"] for seller_id, each in (await self.payouts(file)).items()}

    async def reference(self, file, seller_id):
        return (await self.payouts(file))[seller_id]["provider_payout_id"]

    async def content(self, file):
        url = f"{self.market.addresses.api_url}/v1/bank-files/{file['id']}/content"
        key = bearer(await self.market.operator("maker", "finance"))
        async with self.market.session.get(url, **key) as reply:
            assert reply.status == 200, await reply.text()
            return await reply.read()

    async def send(self, file, **terms):
        """Upload it to the bank, and return the upload's id."""
        query = urlencode({"name": file["name"], **terms})
        url = f"{self.market.addresses.sandbox_url}/control/bank/files?{query}"
        if file["id"] not in self._copies:
            self._copies[file["id"]] = await self.content(file)
        async with self.market.session.post(url, data=self._copies[file["id"]]) as reply:
            assert reply.status == 200, await reply.text()
            return (await reply.json())["id"]

    async def response(self, upload_id):
        url = f"{self.market.addresses.sandbox_url}/control/bank/files/{upload_id}/response"
        async with self.market.session.get(url) as reply:
            assert reply.status == 200
            return await reply.read()

    async def import_response(self, response):
        """Import a response, and return its counts that are not zero."""
        content = response.encode() if isinstance(response, str) else response
        imported = await self.market.post("/bank-responses", data=content)
        kinds = ("paid", "rejected", "returned", "waiting", "unchanged", "other_rows")
        return {kind: imported[kind] for kind in kinds if imported[kind]}

    async def import_response_to(self, upload_id):
        return await self.import_response(await self.response(upload_id))

    async def failed_refund(self, paise):
        """One that the aggregator will not make."""
        await self.market.control("refunds/mode", provider=self.market.provider, outcome="failure")
        refund = await self.market.refund(await self.market.paid(order("wool", paise)), paise)
        for _ in range(_REFUND_TRIES):
            await self.market.skip(DAY)
        assert (await self.market.reload(refund))["status"] == "FAILED"
        return refund

    async def refund_by_transfer(self, refund):
        account = {"holder_name": "A Buyer", "account_number": "5544332211", "ifsc": "SBIN0000001"}
        await self.market.approved("refund_by_transfer", refund_id=refund["id"], **account)

    async def reconciled(self):
        """The open cases of reconciliation, once all that is on the statement is overdue in the books too."""
        await self.morning()
        await self.pass_working_days(3)
        await self.morning()
        books = await self.market.balances()
        assert books.get("bank:main", 0) == await self.bank_balance()
        return await self.found()
