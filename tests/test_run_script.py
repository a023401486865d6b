"""`./run` on a bare machine: a PATH of stand-ins, which note how they were called and install nothing."""

import shutil
import subprocess
from pathlib import Path

import pytest

RUN = Path(__file__).parent.parent / "run"


class Machine:
    """It has Python with pip, and an ordinary user. It has no uv, no PostgreSQL and no package manager."""

    def __init__(self, folder: Path) -> None:
        self.checkout = folder / "a checkout"
        self._folder = folder
        self.checkout.mkdir()
        shutil.copy(RUN, self.checkout)
        (self.checkout / "pyproject.toml").touch()
        (self.checkout / "uv.lock").touch()
        (folder / "bin").mkdir()
        for name in ("bash", "cat", "cksum", "cp", "dirname", "env", "mkdir", "mv", "rm"):
            (folder / "bin" / name).symlink_to(shutil.which(name))
        self.add("bin/id", "echo 1000")
        self.add("bin/nproc", "echo 16")
        self.add("bin/sudo", '"$@"')
        self.add(
            "bin/python3",
            """case "$1 $3" in
                -c*) echo "$0" ;;
                "-m --version") [ ! -e "$HOME/no-pip" ] ;;
                "-m install") mkdir -p "$8/bin" && cp "$HOME/pypi/uv" "$8/bin" ;;
                *) exit 1 ;;
            esac""",
        )
        self.add("pypi/uv", 'mkdir -p "$3/.venv" && cp -R "$HOME/locked/bin" "$3/.venv"')
        self.add("locked/bin/python", '[ -e "$HOME/postgresql" ] || echo "Not installed."')
        for name in ("ekbaar", "pytest", "ruff", "mypy", "lint-imports", "mkdocs"):
            self.add(f"locked/bin/{name}", 'printf "[%s]" "$@"')

    def add(self, name: str, script: str) -> None:
        program = self._folder / name
        program.parent.mkdir(parents=True, exist_ok=True)
        program.write_text(f'#!/bin/sh\necho "{program.name} $*" >>"$HOME/calls"\n{script}\n')
        program.chmod(0o700)

    def run(self, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
        (self._folder / "calls").write_text("")
        return subprocess.run(
            [self.checkout / "run", *arguments],
            cwd="/",
            env={"PATH": str(self._folder / "bin"), "HOME": str(self._folder), **variables},
            capture_output=True,
            text=True,
            timeout=60,
        )

    def calls(self, program: str) -> list[str]:
        lines = (self._folder / "calls").read_text().splitlines()
        return [line.partition(" ")[2] for line in lines if line.startswith(f"{program} ")]


@pytest.fixture
def machine(tmp_path: Path) -> Machine:
    return Machine(tmp_path)


def test_what_is_missing_is_announced_and_installed_once(machine: Machine) -> None:
    machine.add("bin/apt-get", 'echo chatter; : >"$HOME/postgresql"')
    first = machine.run("demo", "--exit", "two words")
    assert (first.returncode, first.stdout) == (0, "[demo][--exit][two words]")
    for thing in ("uv", "the locked dependencies", "postgresql with sudo apt-get"):
        assert f"Installing {thing}" in first.stderr
    assert machine.calls("apt-get") == ["update -qq", "install -y -qq postgresql"]

    second = machine.run("test")
    assert "Installing" not in second.stderr
    assert machine.calls("uv") == []


def test_kafka_is_left_out_only_without_java_17_and_maven_and_never_in_silence(machine: Machine) -> None:
    machine.add("bin/apt-get", ': >"$HOME/postgresql"')
    machine.add("bin/mvn", "")
    machine.add("bin/java", """echo 'openjdk version "11.0.2"' >&2""")
    without = machine.run("test-rest")
    assert without.stdout == "[-n][8][--part][rest][--ignore=tests/kafka]"
    assert "leaves out the tests of Kafka" in without.stderr
    assert machine.run("test-rest", WITH_KAFKA="1").returncode == 1

    machine.add("bin/java", """echo 'openjdk version "17.0.15"' >&2""")
    assert machine.run("test-rest").stdout == "[-n][8][--part][rest]"
    assert "-m tests.kafka.jars" in machine.calls("python")


def test_chromium_is_installed_for_the_browser_tests_if_it_is_missing(machine: Machine) -> None:
    machine.add("bin/apt-get", ': >"$HOME/postgresql"')
    first = machine.run("test-browser", "-x")
    assert first.stdout == "[-n][4][-o][testpaths=tests/browser][-x]"
    assert "Installing chromium" in first.stderr
    assert machine.calls("apt-get")[-1] == "install -y -qq chromium"

    machine.add("bin/chromium", "")
    assert machine.run("test-browser").stderr == ""


def test_the_servers_of_production_are_installed_for_its_tests(machine: Machine) -> None:
    machine.add("bin/apt-get", ': >"$HOME/postgresql"')
    machine.add("bin/etcd", "")
    assert (
        machine.run("test-production").stdout
        == "[-n][4][-o][testpaths=tests/production tests/backoffice/recovery]"
    )
    installed = {call.split()[-1] for call in machine.calls("apt-get")}
    assert ("prometheus" in installed, "etcd-server" in installed) == (True, False)


def test_a_changed_lock_file_is_installed(machine: Machine) -> None:
    machine.run("lint")
    (machine.checkout / "uv.lock").write_text("changed")
    machine.run("lint")
    assert "--locked" in machine.calls("uv")[0]


def test_debians_python_without_pip_or_venv_is_given_pip(machine: Machine, tmp_path: Path) -> None:
    (tmp_path / "no-pip").touch()
    machine.add("bin/apt-get", "")
    assert machine.run("lint").returncode == 0
    assert machine.calls("apt-get") == ["update -qq", "install -y -qq python3-pip"]


def test_an_unoptimised_python_is_used_only_if_no_other_will_do(machine: Machine, tmp_path: Path) -> None:
    shim = tmp_path / ".pyenv/shims/python3"
    shim.parent.mkdir(parents=True)
    shutil.copy(tmp_path / "bin/python3", shim)
    path = f"{shim.parent}:{tmp_path / 'bin'}"
    machine.run("lint", PATH=path)
    assert f"--python {tmp_path}/bin/python3 " in machine.calls("uv")[0]

    machine.add("bin/python3", "exit 1")
    shutil.rmtree(machine.checkout / ".venv")
    machine.run("lint", PATH=path)
    assert f"--python {shim} " in machine.calls("uv")[0]


def test_homebrew_is_used_where_there_is_no_apt(machine: Machine) -> None:
    machine.add("bin/brew", ': >"$HOME/postgresql"')
    assert machine.run("demo").returncode == 0
    assert machine.calls("brew") == ["install postgresql@17"]


def test_with_no_package_manager_it_says_what_to_install(machine: Machine) -> None:
    result = machine.run("demo")
    assert (result.returncode, result.stdout) == (1, "")
    assert "Install the PostgreSQL server" in result.stderr


def test_with_a_database_elsewhere_none_is_installed(machine: Machine) -> None:
    assert machine.run("ekbaar", "audit", EKBAAR_DATABASE_URL="postgresql://").stdout == "[audit]"


def test_a_failed_check_fails_lint(machine: Machine) -> None:
    machine.add("locked/bin/mypy", "exit 1")
    assert machine.run("lint").returncode == 1


@pytest.mark.parametrize("arguments", [[], ["dance"]])
def test_anything_else_prints_usage_and_installs_nothing(machine: Machine, arguments: list[str]) -> None:
    result = machine.run(*arguments)
    assert (result.returncode, result.stderr[:6]) == (2, "usage:")
    assert machine.calls("python3") == []


def test_fuzzing_says_where_it_can_run_before_it_installs_anything(machine: Machine) -> None:
    machine.add("bin/uname", "echo Darwin arm64")
    result = machine.run("fuzz")
    assert (result.returncode, "only on Linux on x86-64" in result.stderr) == (1, True)
    assert machine.calls("python3") == []

    machine.add("bin/uname", "echo Linux x86_64")
    machine.add("bin/apt-get", ': >"$HOME/postgresql"')
    machine.run("fuzz", "camt", "--seconds", "5")
    assert "-m tests.fuzz camt --seconds 5" in machine.calls("python")
