from shiftwatch.cli.main import main

main()
