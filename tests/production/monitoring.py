"""Real processes' metrics, and what the shipped alert rules make of them."""

import asyncio
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen

from prometheus_client.parser import text_string_to_metric_families

from tests.market import eventually

ROOT = Path(__file__).parents[2]
PROMETHEUS = ROOT / "deploy" / "prometheus"
_MINUTES = 12  # longer than any rule's `for`


@dataclass
class MonitoredProcess:
    process: Popen
    log: Path
    metrics_url: str
    url: str | None

    def lines(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]


async def start_monitored(installation, *commands, **variables):
    """Side by side. Each is launched before the next, since its place among the installation's names its log."""

    async def is_launched():
        return len(installation.processes) == already + len(starting)

    already, starting = len(installation.processes), []
    for command in commands:
        starting.append(asyncio.create_task(asyncio.to_thread(_start, installation, *command, **variables)))
        await eventually(is_launched)
    return await asyncio.gather(*starting)


def _start(installation, command, *arguments, **variables):
    log = installation.folder / f"{len(installation.processes)}.log"
    ready = {"serve": '"serving"', "worker": '"working"'}[command]
    process, line = installation.start(command, "--metrics-port", "0", *arguments, until=ready, **variables)
    (monitored,) = [json.loads(each) for each in log.read_text().splitlines() if '"monitored"' in each]
    port = json.loads(line).get("port")
    return MonitoredProcess(
        process, log, f"http://127.0.0.1:{monitored['metrics_port']}", port and f"http://127.0.0.1:{port}"
    )


def promtool(*arguments, given=None):
    result = subprocess.run(["promtool", *arguments], input=given, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


async def metrics_page(session, service):
    async with session.get(f"{service.metrics_url}/metrics") as response:
        assert response.status == 200
        return await response.text()


async def scrape(session, processes):
    """Each sample, by its name and labels, as Prometheus would store it."""
    samples = {}
    for service in processes:
        target = (("instance", service.metrics_url), ("job", "ekbaar"))
        samples["up", target] = is_up = int(service.process.poll() is None)
        for family in text_string_to_metric_families(await metrics_page(session, service) if is_up else ""):
            samples |= {(each.name, (*each.labels.items(), *target)): each.value for each in family.samples}
    return samples


def values(samples, name, **labels):
    return [
        value for (its_name, its), value in samples.items() if its_name == name and labels.items() <= set(its)
    ]


def assert_firing(folder, before, now, expected):
    """If things stayed as they are now, and counters went on rising each minute as they have since `before`."""

    def rise(name, labels):
        return now[name, labels] - before.get((name, labels), 0) if name.endswith("_total") else 0

    series = [
        {
            "series": name + "{" + ",".join(f"{label}={json.dumps(text)}" for label, text in labels) + "}",
            "values": f"{value:f}+{rise(name, labels):f}x{_MINUTES}",
        }
        for (name, labels), value in now.items()
        if not name.endswith("_bucket")
    ]
    firing = {
        "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": f"{_MINUTES}m",
        "exp_samples": [{"labels": f'{{alertname="Ekbaar{name}"}}', "value": 1} for name in expected],
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    file = folder / "firing.yml"
    file.write_text(json.dumps({"rule_files": [str(PROMETHEUS / "alerts.yml")], "tests": [test]}))
    promtool("test", "rules", file)
