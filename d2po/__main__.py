from d2po.cli import main

main()
