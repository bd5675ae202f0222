from fieldfit._cli.main import main

main()
