"""Create `.venv`, install perfrec there, and run the tests or a perfrec command. It needs only Python.

python quickstart.py benchmark [OPTIONS]
python quickstart.py test [PYTEST OPTIONS]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
SCRIPTS_DIRECTORY = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")


def main(arguments: list[str]) -> int:
    """Install, run `arguments`, and return the exit status."""
    if not arguments:
        sys.exit(__doc__)
    if not any(SCRIPTS_DIRECTORY.glob("pip*")):
        # Linked, as `python -m venv` does: some builds of Python can't find their library once copied.
        venv.create(SCRIPTS_DIRECTORY.parent, with_pip=True, symlinks=os.name != "nt")
    is_test = arguments[0] == "test"
    print("Installing into .venv. The first time, PyTorch can take some minutes.", flush=True)
    requirement = ".[test]" if is_test else "."
    install_command = [SCRIPTS_DIRECTORY / "python", "-m", "pip", "install", "--quiet", "-e", requirement]
    if exit_status := subprocess.call(install_command, cwd=ROOT):
        return exit_status
    if is_test:
        return subprocess.call(
            [SCRIPTS_DIRECTORY / "pytest", "-n", "auto", "--maxprocesses", "4", *arguments[1:]], cwd=ROOT
        )
    return subprocess.call([SCRIPTS_DIRECTORY / "perfrec", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
