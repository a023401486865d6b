"""The devkit's section of `ekbaar --help`, found by the `ekbaar.commands` entry point."""

from ekbaar.app.cli.lazy_group import Listed

_MODULE = "ekbaar.devkit.commands"

SECTIONS = {
    "Try it": [
        Listed("demo", _MODULE, "Play a marketplace's story on a dev stack."),
        Listed("dev", _MODULE, "Run everything on this machine, with play money."),
        Listed("sandbox", _MODULE, "Play the aggregators by themselves."),
        Listed("simulate", _MODULE, "Play a month of trade and faults, and judge it."),
    ]
}
