"""Run thetahat from a checkout with nothing but Python. The first call sets up `.venv`.

python run.py fit examples/data/nile.csv ...    the command line
python run.py test [PYTEST ARGUMENTS]           the tests
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = ROOT / ".venv"
PYTHON = HOME / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(extras: str) -> None:
    """Install the checkout with these extras, unless that has been done since its requirements last changed."""
    wanted, record = (ROOT / "pyproject.toml").read_bytes(), HOME / f"installed{extras}"
    if record.exists() and record.read_bytes() == wanted:
        return
    print(f"Installing thetahat{extras} in {HOME} ...", file=sys.stderr)
    if not PYTHON.exists():
        venv.create(HOME, with_pip=True)
    command = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", f".{extras}"]
    subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=True)
    record.write_bytes(wanted)


def main() -> int:
    """Set up what the command needs, and run it."""
    if sys.argv[1:2] == ["test"]:
        install("[test,lint]")
        return subprocess.call([PYTHON, "-m", "pytest", "-q", "-n", "auto", *sys.argv[2:]], cwd=ROOT)
    install("")
    return subprocess.call([PYTHON, "-m", "thetahat", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
