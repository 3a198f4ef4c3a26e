from sendledger.cli.main import main

main()
