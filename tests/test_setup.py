"""The declared requirements, and how `make` selects a Python."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_every_lower_bound_is_the_version_that_the_tests_run_on():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    pins = dict(re.findall(r"(.+)==(.+)", (ROOT / "constraints.txt").read_text().lower()))
    for requirement in (*project["dependencies"], *extras["privacy"], *extras["simulation"]):
        name, lower_bound = re.match(r"([\w-]+)[^>]*>=([^,;]+)", requirement).groups()
        assert pins[name] == lower_bound, name


@pytest.mark.parametrize(("kind", "status"), [("core", 0), ("development", 1)])
def test_python_3_15_runs_the_demo_and_the_tests_name_what_they_need(tmp_path, kind, status):
    # Like a pyenv shim without 3.14, it fails in the project's directory.
    (tmp_path / "python3").write_text(f"""#!/bin/sh
[ "$1" = -m ] && echo > "$3" && exit
[ -f .python-version ] && exit 1
exec {sys.executable} -c "import sys; sys.version_info, sys.executable = (3, 15), '$0'; $2"
""")
    (tmp_path / "python3").chmod(0o755)
    command = ["/bin/sh", "scripts/create_venv.sh", tmp_path / "venv", kind]
    environment = os.environ | {"PATH": str(tmp_path)}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert (result.returncode, (tmp_path / "venv").exists()) == (status, not status)
    assert [("install 3.14" in line) for line in result.stderr.splitlines()] == [True] * status
