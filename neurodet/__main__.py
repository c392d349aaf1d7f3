from neurodet.cli.main import main

main()
