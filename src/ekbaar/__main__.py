from ekbaar.cli import main

main()
