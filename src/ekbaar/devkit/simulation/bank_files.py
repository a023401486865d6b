"""Finance's work with bank files, and the bank's: a `PayoutChannel` for the payout provider `bank_file`."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from random import Random
from urllib.parse import urlencode

from ekbaar.devkit.oracle.observations import Cause, Injection
from ekbaar.devkit.simulation.admin import AdminAccess
from ekbaar.devkit.simulation.approvers import Approvers
from ekbaar.devkit.simulation.environment import ApiClient, Json, UnexpectedReply
from ekbaar.devkit.simulation.fault_rates import FaultRates
from ekbaar.devkit.simulation.variants import Bank

_REFUSALS = ("wrong_bank_file_state", "money_frozen")
_UPLOAD_TWICE_RATE = 0.15


@dataclass(slots=True)
class _File:
    """Finance's own copy, which no restore can lose."""

    id: str
    name: str
    content: bytes
    release_asked_at: datetime
    released_at: datetime
    references: list[str]
    was_given_up: bool = False
    upload_ids: list[str] = field(default_factory=list)
    unanswered: Injection | None = None  # while the bank has a response that Ekbaar lacks


class BankFileChannel:
    def __init__(
        self,
        bank: Bank,
        client: ApiClient,
        fault_rates: FaultRates,
        approvers: Approvers,
        actions: Counter[str],
    ) -> None:
        self._bank = bank
        self._client = client
        self._fault_rates = fault_rates
        self._random: Random = fault_rates.random_for("bank files")
        self._approvers = approvers
        self._actions = actions
        self._desk = asyncio.Lock()
        self._files: list[_File] = []
        self._last_at_bank = "none"
        self._held: Injection | None = None
        self._is_failing = False
        self._to_reject = 1

    async def work(self) -> None:
        async with self._desk:
            for draft in reversed(await self._client.list_all("/bank-files?")):
                if draft["status"] == "DRAFT" and not self._held:
                    await self._release(draft["id"])

    async def finish_pending(self) -> None:
        async with self._desk:
            for file in self._files:
                if file.unanswered:
                    await self._import_responses(file)

    async def misbehave(self) -> None:
        self._to_reject = 2

    async def hold(self) -> None:
        self._held = self._fault_rates.record(Cause.FILE_HELD, self._client.now())

    async def release(self) -> None:
        if self._held:
            self._held.ended_at, self._held = self._client.now(), None

    async def set_failing(self, is_failing: bool) -> None:
        self._is_failing = is_failing

    async def revive(self, payout: Json) -> bool:
        """Somebody uploads a file that two people had given up."""
        async with self._desk:
            for file in self._files:
                if file.id == payout["bank_file_id"] and file.was_given_up:
                    await self._upload(file, [])
                    await self._import_responses(file)
                    return True
        return False

    async def send_back(self, payout: Json) -> bool:
        """The statement shows it. The response is imported again only sometimes."""
        async with self._desk:
            reference = payout["provider_payout_id"]
            is_back = await self._client.control("bank/returns", reference=reference)
            for file in self._files if is_back and self._random.random() < 0.5 else ():
                if reference in file.references:
                    await self._import_responses(file)
        return is_back

    async def recover(self, admin: AdminAccess) -> None:
        """The manual's steps after a restore."""
        known = {each["name"]: each["status"] for each in await self._client.list_all("/bank-files?")}
        for file in (each for each in self._files if each.upload_ids and each.name not in known):
            copy_id = await admin.store_bank_file(self._approvers.keys[0], file.name, file.content)
            if not (approval := await self._approvers.approve("adopt_bank_file", file_id=copy_id)):
                raise UnexpectedReply(f"{file.name} could not be recovered.")
            self._actions["a lost bank file is recovered"] += 1
            file.id = approval["result_id"]
            if file.upload_ids[1:]:
                self._fault_rates.record(Cause.FILE_UPLOADED_TWICE, self._client.now(), file.id)
        for file in (each for each in self._files if known.get(each.name) != "DONE"):
            await self._import_responses(file)

    async def transfers(self) -> list[Json]:
        return [
            line
            | {
                "created_at": file.released_at.isoformat(),
                "release_asked_at": file.release_asked_at,
                "was_revived": file.was_given_up,
                "is_repeat": upload_id != file.upload_ids[0],
            }
            for file in self._files
            for upload_id in file.upload_ids
            for line in (await self._client.read(f"bank/files/{upload_id}")).json["items"]
        ]

    async def _release(self, file_id: str) -> None:
        client, asked_at = self._client, self._client.now()
        release = {"bank_file_id": file_id, "last_at_bank": self._last_at_bank}
        try:
            if not await self._approvers.approve("release_bank_file", _REFUSALS, **release):
                return
        except UnexpectedReply as refusal:
            if refusal.code != "nothing_to_release":
                raise
            self._actions["a draft with nothing to release is cancelled"] += 1
            await client.api("POST", f"/bank-files/{file_id}/cancel", tolerate=_REFUSALS)
            return
        released_at = client.now()
        download = await self._approvers.maker.send(
            "GET", f"/bank-files/{file_id}/content", tolerate=_REFUSALS
        )
        if download is None:  # A line must not be paid now, and the bank has never had the file.
            await self._give_up(file_id)
            return
        view, payouts = (
            await client.get(f"/bank-files/{file_id}"),
            await client.list_all(f"/payouts?bank_file_id={file_id}"),
        )
        references = [each["provider_payout_id"] for each in payouts]
        self._files.append(
            file := _File(file_id, view["name"], download.body, asked_at, released_at, references)
        )
        # Only a run's file: nothing makes a payout by hand again, or takes a second payment back from a buyer.
        is_mishandled = view["run_id"] and not self._fault_rates.are_off
        if view["run_id"] and self._is_failing:
            file.was_given_up = True
            await self._give_up(file_id)
            return
        rejected = []
        if is_mishandled and self._to_reject and references[1:]:
            rejected, self._to_reject = self._random.sample(references, self._to_reject), 0
        await self._upload(file, rejected)
        is_first = not self._actions["a bank file is uploaded twice"] and len(self._files) > 2
        if is_mishandled and (is_first or self._random.random() < _UPLOAD_TWICE_RATE):
            self._actions["a bank file is uploaded twice"] += 1
            self._fault_rates.record(Cause.FILE_UPLOADED_TWICE, client.now(), file_id)
            await self._upload(file, rejected)
        if self._fault_rates.are_off or self._random.random() < 0.7:
            await self._import_responses(file)

    async def _give_up(self, file_id: str) -> None:
        """Refused only while money is frozen."""
        self._actions["a bank file is given up"] += 1
        await self._client.poll(
            lambda: self._approvers.approve("give_up_bank_file", ("money_frozen",), bank_file_id=file_id)
        )

    async def _upload(self, file: _File, rejected: list[str]) -> None:
        bank = self._bank
        query = {
            "name": file.name,
            "debit": bank.debit,
            "narration": bank.narration,
            "reject": ",".join(rejected),
        }
        path = f"/control/bank/files?{urlencode(query)}"
        if not (reply := await self._client.environment.to_sandbox("POST", path, file.content)).is_ok:
            raise UnexpectedReply(f"The bank refused {file.name} with {reply.body.decode()}")
        file.upload_ids.append(reply.json["id"])
        file.unanswered = file.unanswered or self._fault_rates.record(Cause.RESPONSE_LATE, self._client.now())
        self._last_at_bank = file.name

    async def _import_responses(self, file: _File) -> None:
        for upload_id in file.upload_ids:
            response = await self._client.read(f"bank/files/{upload_id}/response")
            await self._client.post("/bank-responses", response.body)
        if file.unanswered:
            file.unanswered.ended_at, file.unanswered = self._client.now(), None
