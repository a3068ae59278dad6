"""Our choice of files beside the real rsync's."""

import subprocess

import pytest

from autoscalerd.setup.excludes import files_to_copy
from tests.support.programs import require_program

FILES = [
    *("a.py", "a.pyc", "b1.log", "bx.log", "build", "#notes", "odd[1]"),
    *(".git/config", "data/raw/x.csv", "data/keep.csv", "logs/today"),
    *("src/.git/HEAD", "src/build/out.o", "src/data/y.csv", "src/local", "src/deep/local"),
]
IGNORE_FILES = {
    ".gitignore": "#notes\n\n*.log\n!b1.log\nbuild/\n",
    "src/.gitignore": "/local\n*.csv",
}


@pytest.mark.parametrize(
    ("excludes", "filters"),
    [
        (["**/.git", "**/.git/**"], [".gitignore"]),
        (["**/.git/**"], []),
        (["*.pyc", "b[0-9].log", "/data"], []),
        (["b[!0-9].log", "a.p?", "data/*"], []),
        (["build/", "data/***", "src/*/local"], []),
        (["src/**.o", "raw/x.csv", "logs/**", "odd\\[1]"], []),
        (["+ y.csv", "- *.csv"], [".gitignore"]),
    ],
)
def test_the_same_files_are_chosen(tmp_path, excludes, filters):
    source, copy = tmp_path / "source", tmp_path / "copy"
    for name, text in (dict.fromkeys(FILES, "") | IGNORE_FILES).items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text(text)
    options = [f"--exclude={text}" for text in excludes]
    options += [f"--filter=dir-merge,- {name}" for name in filters]
    subprocess.run([require_program("rsync"), "-a", *options, f"{source}/", copy], check=True)
    chosen = {path.relative_to(source) for path in files_to_copy(source, excludes, filters)}
    assert chosen == {path.relative_to(copy) for path in copy.rglob("*")}
