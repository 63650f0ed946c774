"""What the prose of the manual points to exists, and what exists is in the manual."""

import re
import tomllib

import pytest
import typer
from manual import PAGES, ROOT, prose, read
from snippets import APPS

import constrain
import tokenizer_index
from constrain import decoders
from constrain.decoders import drafters

CODE = re.compile(r"`([^`]+)`")


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", CODE.sub("code", prose(page)))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    found = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{each}-{count}" if (count := found[:index].count(each)) else each for index, each in enumerate(found)}


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_and_anchors_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not link.startswith("https://") and not resolves(link)] == []


def test_the_files_and_make_targets_in_the_prose_exist():
    spans = "\n".join(span for page in PAGES for span in CODE.findall(prose(page)))
    paths = set(re.findall(r"\b(?:benchmarks|examples|tests)/[\w/]+\.py\b", spans))
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
    targets = " ".join(re.findall(r"^(?:\.PHONY:|HOST_TESTS :=)(.+)", read("Makefile"), re.MULTILINE)).split()
    assert set() < set(re.findall(r"^make (\S+)", spans, re.MULTILINE)) <= set(targets)


def test_the_readme_lists_every_page_and_extra():
    assert set(PAGES) - set(links("README.md")) == {"README.md"}
    extras = set(tomllib.loads(read("pyproject.toml"))["project"]["optional-dependencies"])
    assert extras - set(CODE.findall(prose("README.md"))) == {"docs", "fuzz", "lint", "test"}  # make installs those.


def test_every_example_is_named():
    manual = "".join(map(read, PAGES))
    assert [path for path in (ROOT / "examples").rglob("*.py") if path.relative_to(ROOT).as_posix() not in manual] == []


@pytest.mark.parametrize("package", [constrain, decoders, drafters, tokenizer_index], ids=lambda each: each.__name__)
def test_every_public_name_is_mentioned(package):
    assert set(package.__all__) - set(re.findall(r"\w+", "".join(map(read, PAGES)))) == set()


@pytest.mark.parametrize(
    ("program", "page"), [("constrain", "docs/command-line.md"), ("jsonschemabench", "docs/jsonschemabench.md")]
)
def test_a_command_and_its_page_have_the_same_options(program, page):
    commands = typer.main.get_command(APPS[program]).commands.values()
    spellings = [{*option.opts, *option.secondary_opts} for command in commands for option in command.params]
    options = [each for each in spellings if any(name.startswith("--") for name in each)]
    described = set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", read(page)))
    assert described - {"--help"} - set().union(*options) == set()
    assert [each for each in options if not each & described] == []
