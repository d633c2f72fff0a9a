from camloom.cli import main

main()
