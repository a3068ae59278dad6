from autoscalerd.cli.app import main

main()
