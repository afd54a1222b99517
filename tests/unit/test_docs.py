"""The manual names all that is public, and its links lead somewhere."""

import re

import pytest
from support.software.cache import CLONE

import condor_mpi

PAGES = sorted(page.name for page in (CLONE / "docs").glob("*.md"))


def text(page):
    return (CLONE / "docs" / page).read_text()


def test_api_page_names_all_that_is_public():
    members = [name for name in dir(condor_mpi.Job) if not name.startswith("_")]
    for name in (*condor_mpi.__all__, *members):
        assert re.search(rf"`{name}\b", text("api.md")), name


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^#)]*)#?([^)]*)\)", text(page)):
        assert "://" in file or (CLONE / "docs" / file).exists()
        if anchor and "://" not in file:
            headings = re.findall(r"(?m)^#+ (.*)", text(file or page))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_map_has_every_folder_of_the_source():
    source = CLONE / "condor_mpi"
    folders = {f"{init.parent.relative_to(source)}/" for init in source.glob("*/**/__init__.py")}
    commands = {folder for folder in folders if re.fullmatch(r"cli/commands/\w+/", folder)}
    assert set(re.findall(r"(?m)^\| `(\S+/)` \|", text("architecture.md"))) == folders - commands


@pytest.mark.parametrize("page", PAGES)
def test_the_source_and_test_files_that_a_page_names_exist(page):
    roots = [CLONE, CLONE / "condor_mpi", CLONE / "tests/support"]
    for path in re.findall(r"`([\w/]+/\w+\.py)`", text(page)):
        assert any((root / path).exists() for root in roots), path
