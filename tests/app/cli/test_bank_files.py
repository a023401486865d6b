import json
import stat

from tests.payouts.bank_files.bank import Bank

BY_FILE = {"EKBAAR_PAYOUT_PROVIDERS": '{"bank_file": {"layout": "icici"}}', "EKBAAR_RETURN_WINDOW_DAYS": "0"}


async def test_finance_pays_by_bank_file_from_the_command_line(installation, session):
    installation.environment |= BY_FILE
    installation.dev()
    async with installation.market(session) as market:
        await market.add_bank_account("silks")
        await market.earn("silks", 500_00)
        maker, checker = [await market.operator(name, "finance") for name in ("maker", "checker")]
        await market.wait()

        told = installation.output("payouts", "run")
        draft = json.loads(installation.output("bank-files", "list", "--json"))
        assert draft["id"] in told
        download = ("bank-files", "download", draft["id"], "--key", maker, "--to", str(installation.folder))
        assert "has not been released" in installation.run(*download).stderr

        asked = installation.output(
            "bank-files", "release", draft["id"], "--reason", "Daily", "--key", maker, "--json"
        )
        installation.output("approvals", "approve", json.loads(asked)["id"], "--key", checker)
        bank = Bank(market)
        file = await bank.reload(draft)
        saved = installation.folder / file["name"]
        assert installation.output(*download) == f"{saved}\n"
        assert stat.S_IMODE(saved.stat().st_mode) == 0o600
        assert saved.read_bytes() == await bank.content(file)

        (response := installation.folder / "response.xlsx").write_bytes(
            await bank.response(await bank.send(file))
        )
        assert installation.output("bank-files", "import-response", str(response)).startswith("1 paid")
        assert "is DONE" in installation.output("bank-files", "show", file["id"])
