"""The manual's links lead somewhere, and it names every setting."""

import re
import subprocess

from harness import REPOSITORY, run_awning

CODE = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)


def pages():
    listed = subprocess.check_output(["git", "ls-files", "*.md"], cwd=REPOSITORY, text=True)
    return [REPOSITORY / name for name in listed.splitlines()]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", CODE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each file of the repository that the page links to, and the heading in it, if any."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", CODE.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.relative_to(REPOSITORY)}: {target.name}#{anchor}"
        for page in pages()
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken, "\n".join(broken)


def test_the_readme_lists_every_page():
    listed = {target for target, _ in links(REPOSITORY / "README.md")}
    assert set((REPOSITORY / "proxy/docs").glob("*.md")) <= listed


def test_every_flag_of_serve_is_in_the_manual():
    flag = re.compile(r"--[a-z][a-z-]+")
    manual = "".join(page.read_text() for page in pages())
    flags = set(flag.findall(run_awning("serve", "--help").stdout)) - {"--help"}
    assert "--origin" in flags
    assert flags <= set(flag.findall(manual))
