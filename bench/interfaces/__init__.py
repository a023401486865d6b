"""Every route, page, report and command, on a small database and a large one."""
