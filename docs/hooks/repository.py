"""A MkDocs hook that brings in the README, and each file outside docs/ that a page links to.

So a link is written once, as it works in the repository.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[2]
PAGES = {"README.md": "index.md", "CHANGELOG.md": "CHANGELOG.md", "CONTRIBUTING.md": "CONTRIBUTING.md"}
LINK = re.compile(r"(?<=\]\()(?!\w+:|#)[^)#\s]+")


def on_files(files, config):
    """A listing is made for each file or folder of code. A link to nothing is left for MkDocs to report."""
    listed = set()

    def relinked(text, source, page):
        def target(link):
            path = posixpath.normpath(posixpath.join(posixpath.dirname(source), link[0]))
            if path.startswith("docs/") or path in PAGES:
                uri = PAGES.get(path, path.removeprefix("docs/"))
            elif (ROOT / path).exists():
                listed.add(path)
                uri = _listing_uri(path)
            else:
                return link[0]
            return posixpath.relpath(uri, posixpath.dirname(page) or ".")

        return LINK.sub(target, text)

    for file in files.documentation_pages():
        if not file.generated_by:
            file.content_string = relinked(file.content_string, f"docs/{file.src_uri}", file.src_uri)
    for source, page in PAGES.items():
        text = (ROOT / source).read_text(encoding="utf-8")
        files.append(File.generated(config, page, content=relinked(text, source, page)))
    for path in listed:
        files.append(
            File.generated(
                config, _listing_uri(path), content=_listing(path), inclusion=InclusionLevel.NOT_IN_NAV
            )
        )
    return files


def _listing_uri(path):
    return f"source/{path.lstrip('.')}.md"  # MkDocs leaves out hidden files


def _listing(path):
    parts = [f"# {path}"]
    whole = ROOT / path
    for file in [whole] if whole.is_file() else sorted(filter(Path.is_file, whole.iterdir())):
        parts += [f"## {file.name}"] * (file != whole)
        parts.append(f"`````{file.suffix[1:]}\n{file.read_text(encoding='utf-8')}\n`````")
    return "\n\n".join(parts)
