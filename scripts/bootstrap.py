"""Sets up .venv in the checkout, then runs the demo or the tests in it.

python scripts/bootstrap.py demo [OPTIONS OF viper demo]
python scripts/bootstrap.py test [OPTIONS OF pytest]
"""

import os
import runpy
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install_dependencies(task: str, arguments: list[str], dependency_files: list[Path]) -> None:
    """Runs `pip install` with `arguments`, unless `dependency_files` are unchanged since it last did for `task`."""
    stamp, expected = ENVIRONMENT / f"{task}.installed", b"".join(file.read_bytes() for file in dependency_files)
    if stamp.exists() and stamp.read_bytes() == expected:
        return
    print(f"Installing what the {task} needs into {ENVIRONMENT}. The first time, this takes a few minutes.", flush=True)
    if not any(ENVIRONMENT.glob("*.installed")):
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", *arguments]):
        sys.exit("The installation failed: see pip's message above.")
    stamp.write_bytes(expected)


def main(task: str = "", *options: str) -> int:
    project = ROOT / "pyproject.toml"
    if task == "demo":
        install_dependencies(task, ["--editable", f"{ROOT}[train]"], [project])
        return subprocess.call([PYTHON.with_name("viper"), "demo", *options])
    if task == "test":
        # The host tests import ComfyUI, so its dependencies have to be here too.
        comfyui = runpy.run_path(str(ROOT / "tests" / "support" / "pack.py"))["COMFYUI"]
        host_requirements = [comfyui / "requirements.txt"] if comfyui else []
        install_dependencies(
            task,
            ["--editable", f"{ROOT}[train,dev]", *(f"--requirement={file}" for file in host_requirements)],
            [project, *host_requirements],
        )
        return subprocess.call([PYTHON.with_name("pytest"), *options], cwd=ROOT)
    sys.exit(__doc__)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
