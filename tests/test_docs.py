"""The reference pages name exactly what the code has."""

import re

import pytest

from mailfilter.core import config_file
from tests.harness.corpora import ROOT

PAGES = [ROOT / "README.md", ROOT / "starter/README.md", *sorted(ROOT.glob("docs/*.md"))]


def read_first_column_names(page):
    rows = re.findall(r"(?m)^\|([^|]*)\|", (ROOT / "docs" / page).read_text())
    return {name for row in rows for name in re.findall("`([^`]+)`", row)}


def test_every_key_is_documented():
    assert read_first_column_names("configuration.md") == set(config_file.list_config_keys())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            assert anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
                for title in re.findall("(?m)^#+ (.*)", path.read_text())
            ]
