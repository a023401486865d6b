"""A MkDocs hook for links that lead out of docs/.

Such a link is written for a git host, where the whole repository is at hand. The site has only docs/, so it gets a copy
of each file that is linked to: as a page if it is one of `_PAGES`, and otherwise as plain text.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_ROOT = Path(__file__).parents[1]

# Each one's path in the repository, and in the site.
_PAGES = {
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
    "examples/shop/README.md": "example-shop.md",
    "examples/connector/README.md": "example-connector.md",
}
_ORIGINS = {uri: path for path, uri in _PAGES.items()}

_FENCE_OR_LINK = re.compile(
    r"^ *```.*?^ *```|(?<!!)\[(?P<text>[^\[\]]*)\]\((?!\w+:)(?P<path>[^)#\s]+)(?P<anchor>#[^)\s]*)?\)",
    re.S | re.M,
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for path, uri in _PAGES.items():
        files.append(File.generated(config, uri, abs_src_path=str(_ROOT / path)))
    for page in files.documentation_pages():
        for link in _FENCE_OR_LINK.finditer(page.content_string):
            if link["path"] and (source := _ROOT / (target := _target(link, page))).is_file():
                uri = _site_uri(target)
                if uri not in files.src_uris:
                    files.append(File.generated(config, uri, abs_src_path=str(source)))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    def rewrite(link: re.Match[str]) -> str:
        if not link["path"]:
            return link[0]
        target = _target(link, page.file)
        if (_ROOT / target).is_dir():  # A site cannot list a folder.
            return link["text"] if target in link["text"] else f"{link['text']} (`{target}`)"
        # A link to a file that is missing still leads nowhere, and so fails the strict build.
        uri = posixpath.relpath(_site_uri(target), posixpath.dirname(page.file.src_uri) or ".")
        return f"[{link['text']}]({uri}{link['anchor'] or ''})"

    return _FENCE_OR_LINK.sub(rewrite, markdown)


def _target(link: re.Match[str], page: File) -> str:
    """The path in the repository to which a link leads. A folder stands for its README, as on a git host."""
    origin = _ORIGINS.get(page.src_uri, f"docs/{page.src_uri}")
    target = posixpath.normpath(posixpath.join(posixpath.dirname(origin), link["path"]))
    return readme if (readme := f"{target}/README.md") in _PAGES else target


def _site_uri(path: str) -> str:
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return _PAGES.get(path, f"repository/{path}.txt")
