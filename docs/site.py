"""A hook for MkDocs. The pages link to files outside this folder, so the site gets a page for each of those."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]


def on_files(files, config):
    def add(name, text):
        files.append(File.generated(config, name, content=text))

    programs = sorted(path.relative_to(ROOT).as_posix() for path in (ROOT / "examples").rglob("*.py"))
    for name in programs:
        add(f"{name}.md", f"# {Path(name).name}\n\n````python\n{(ROOT / name).read_text(encoding='utf-8')}````\n")
    add("examples.md", "# Examples\n\n" + "".join(f"- [`{name}`]({name})\n" for name in programs))
    for name, source in ("index.md", "README.md"), ("CONTRIBUTING.md", "CONTRIBUTING.md"):
        add(name, (ROOT / source).read_text(encoding="utf-8").replace("](docs/", "]("))
    return files


def on_page_markdown(markdown, **_):
    return re.sub(r"\]\((?:\.\./)?(examples[\w/.]*)\)", r"](\1.md)", markdown)
