from lastcall.cli.main import run

run()
