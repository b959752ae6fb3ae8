"""The entry point."""

import argparse

import thetahat as th


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(prog="thetahat")
    for name in ("command", "file", "--column", "--family"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    print(th.fit(arguments.column, arguments.family, data=arguments.file))
