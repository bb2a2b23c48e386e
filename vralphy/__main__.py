from vralphy.cli import main

main(prog_name="vralphy")
