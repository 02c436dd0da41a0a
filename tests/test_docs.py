import re
from pathlib import Path

import click

from roost.cli import main

PROJECT = Path(__file__).parents[1]
PAGES = [*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")]


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"]\((\S+?)\)", page.read_text())
    ]
    assert len(links) > 50
    for page, link in links:
        if "://" not in link:
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {link}"
            assert not anchor or anchor in anchors_of(target), f"{page.name}: {link}"


def test_every_command_that_is_shown_exists_with_its_options():
    text = "\n".join(page.read_text() for page in PAGES if page.name != "CHANGELOG.md")
    lines = re.findall(r"(?m)(?:^|`|\$ |\| )roost ([a-z](?:[^`'#\n]|\n    \[)*)", text)
    assert len(lines) > 50
    for line in lines:
        command, words = main, line.split()
        while isinstance(command, click.Group) and words:
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        known = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
        assert set(re.findall(r"--\w[\w-]*", line)) <= known, line
