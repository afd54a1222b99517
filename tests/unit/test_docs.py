"""The manual names all that is public, and its links lead somewhere."""

import re

import pytest
from support.software.cache import CLONE

import condor_mpi

GUIDES = ["user-guide.md", "admin-guide.md", "api.md"]


def text(page):
    return (CLONE / "docs" / page).read_text()


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text(page))


def test_api_page_names_all_that_is_public():
    members = [name for name in dir(condor_mpi.Job) if not name.startswith("_")]
    for name in (*condor_mpi.__all__, *members):
        assert re.search(rf"`{name}\b", text("api.md")), name


@pytest.mark.parametrize("page", GUIDES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^#)]*)#?([^)]*)\)", text(page)):
        headings = re.findall(r"(?m)^#+ (.*)", text(file or page))
        assert not anchor or anchor in [one.lower().replace(" ", "-") for one in headings]
