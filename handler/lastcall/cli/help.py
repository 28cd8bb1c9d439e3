"""Lists the commands in `lastcall --help` by task."""

from typing import Any

from typer.core import TyperGroup

_TASKS = {
    "Try it": ("demo", "check", "sandbox", "invoke"),
    "Install and verify": (
        "doctor",
        "setup",
        "drill",
        "package",
        "policy",
        "rbac",
        "gate",
        "hooks",
    ),
    "Remove nodes": ("plan", "drain", "reopen"),
    "While a node is held": ("status", "extend", "force", "release"),
    "Afterwards": ("history", "orphans"),
    "Uninstall": ("undo",),
    "Delete a cluster": ("teardown", "leaks"),
}


class CommandsByTask(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        left = {name: command for name, command in self.commands.items() if not command.hidden}
        width = max(map(len, left))
        for task, names in (*_TASKS.items(), ("Other commands", tuple(left))):
            rows = [
                (name.ljust(width), left.pop(name).get_short_help_str(formatter.width - width - 4))
                for name in names
                if name in left
            ]
            if rows:
                with formatter.section(task):
                    formatter.write_dl(rows)
