import re

from tests.manual.pages import PAGES, ROOT


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    return {re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in re.findall(r"(?m)^#+ (.*)", prose(page))}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES.values():
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken


def test_the_readme_lists_every_page():
    assert [name for name in PAGES if f"(docs/{name}.md)" not in prose(PAGES["README"])] == ["README"]


def test_every_page_that_the_code_names_exists():
    files = [x for folder in ("src", "examples", "deploy") for x in (ROOT / folder).rglob("*") if x.is_file()]
    texts = (x.read_text() for x in files if x.suffix in (".py", ".js", ".h", ".yaml", ".service", ""))
    assert {name for text in texts for name in re.findall(r"docs/([\w-]+)\.md", text)} <= PAGES.keys()
