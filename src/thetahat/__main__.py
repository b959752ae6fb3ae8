"""`python -m thetahat`."""

from thetahat.cli.main import main

if __name__ == "__main__":
    main()
