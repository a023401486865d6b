from ekbaar.app.cli import main

main()
