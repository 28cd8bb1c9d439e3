import subprocess
import sys

from typer.testing import CliRunner

from lastcall_cli.main import make_app


def test_help_lists_each_command_once_by_task():
    app = make_app()

    shown = CliRunner().invoke(app, ["--help"]).output

    sections = {part.partition(":")[0]: part for part in shown.split("\n\n")}
    assert "  release " in sections["While a node is held"]
    assert "  hooks " in sections["Install and verify"]
    for command in app.registered_commands:
        assert shown.count(f"\n  {command.name or command.callback.__name__} ") == 1


def test_help_imports_no_client():
    heavy = "{'boto3', 'kubernetes', 'rich', 'pydantic'} & sys.modules.keys()"
    program = (
        f"import atexit, sys; atexit.register(lambda: print({heavy}))\n"
        "from lastcall_cli.main import run; run(['--help'])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("set()\n")
