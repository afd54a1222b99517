"""The manual names all that is public, and its links lead somewhere."""

import re

import pytest
from support import interface
from support.software.cache import CLONE

import condor_mpi

PAGES = sorted(page.name for page in (CLONE / "docs").glob("*.md"))


def text(page):
    return (CLONE / "docs" / page).read_text()


def test_api_page_names_all_that_is_public():
    members = [name for name in dir(condor_mpi.Job) if not name.startswith("_")]
    for name in (*condor_mpi.__all__, *members):
        assert re.search(rf"`{name}\b", text("api.md")), name


@pytest.mark.parametrize("page", ["README.md", "CHANGELOG.md"])
def test_links_from_outside_the_manual_lead_somewhere(page):
    """MkDocs checks those inside it."""
    for file, anchor in re.findall(r"\]\(([^#)]*)#?([^)]*)\)", (CLONE / page).read_text()):
        assert (CLONE / file).exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", (CLONE / (file or page)).read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_each_option_of_ours_in_the_table_for_slurm_exists():
    ours = [row.split("|")[2] for row in text("slurm.md").splitlines() if row.startswith("| `")]
    known = set(" ".join(interface.command_line()).split())
    flags = set(re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", " ".join(ours)))
    commands = set(re.findall(r"`condor-mpi (\w+)", " ".join(ours)))
    assert flags and commands and flags | commands <= known


def test_the_map_has_every_folder_of_the_source():
    source = CLONE / "condor_mpi"
    folders = {f"{init.parent.relative_to(source)}/" for init in source.glob("*/**/__init__.py")}
    commands = {folder for folder in folders if re.fullmatch(r"cli/commands/\w+/", folder)}
    assert set(re.findall(r"(?m)^\| `(\S+/)` \|", text("architecture.md"))) == folders - commands


@pytest.mark.parametrize("page", PAGES)
def test_the_source_and_test_files_that_a_page_names_exist(page):
    roots = [CLONE, CLONE / "condor_mpi", CLONE / "tests/support"]
    for path in re.findall(r"`([\w/]+/[\w-]+\.(?:py|c|sh|conf))`", text(page)):
        assert path.startswith("etc/") or any((root / path).exists() for root in roots), path
