"""`python -m thetahat`."""

from thetahat.cli.main import main

main()
