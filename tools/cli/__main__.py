from intarsia.tools.cli import main

main(prog_name="intarsia")
