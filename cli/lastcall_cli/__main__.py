from lastcall_cli.main import run

run()
