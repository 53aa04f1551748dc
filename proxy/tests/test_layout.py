"""Imports point one way, and a type's methods stay together.

The Rust sources are read as text, so nothing is compiled. `mod` lines, `pub use` lines and test
code are not imports. To check any tree, run `python proxy/tests/test_layout.py ROOT`.
"""

import ast
import re
import sys
import tomllib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
MOST_FILES_OF_A_TYPE = 4
# A crate may depend on those that come after it. A new crate needs a place here.
CRATES = [
    "awning",
    *["s3", "admin"],
    *["node", "jobs", "reader", "tiers", "formats"],
    *["sim", "wasm", "cluster", "origin", "sampling", "disk", "cache", "numa"],
    *["testing", "core"],
]

COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]* | /\*.*?\*/
    | \b[bc]?r(\#*)".*?"\1 | "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\[^u]|\\u\{\w+\})'""",
    re.DOTALL | re.VERBOSE,
)
FOR_TESTS = re.compile(r"#\[cfg\((?:(?:any|all)\()?test\b[^\]]*\]")
USE = re.compile(r"(\bpub(?:\([^)]*\))?\s+)?\buse\s+([^;]+);")
PATH = re.compile(r"(?<![\w:.])\w+(?:::\w+)+")
ITEM = re.compile(
    r"(?<![\w'])(?:struct|enum|trait|type|fn|const|static|macro_rules!)\s+(?!fn\b)(\w+)"
)
IMPL = re.compile(r"^\s*(?:unsafe\s+)?impl\b([^{]*)\{", re.MULTILINE)


def end_of_item(code, start):
    """Where the item, field or statement that begins at `start` ends."""
    depth = 0
    is_field = re.match(r"\s*(pub\S*\s+)?\w+\s*[:,(]", code[start:])
    for at in range(start, len(code)):
        depth += (code[at] in "([{") - (code[at] in ")]}")
        if depth < 0:
            return at
        if depth == 0 and code[at] in (";}," if is_field else ";}"):
            return at + 1
    return len(code)


def without_tests(code):
    while found := FOR_TESTS.search(code):
        code = code[: found.start()] + code[end_of_item(code, found.end()) :]
    return code


def used_paths(tree):
    """Each path of a `use` tree, with the name that it is given: `a::{b, c as d}` has two."""
    prefixes, path, alias = [[]], [], None
    for token in re.findall(r"\bas\s+\w+|\w+|[{},*]", tree + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + path)
            path = []
        elif token in (",", "}"):
            if path:
                whole = prefixes[-1] + (path if path != ["self"] else [])
                yield alias or whole[-1], whole
            if token == "}":
                prefixes.pop()
            path, alias = [], None
        elif len(token.split()) == 2:
            alias = token.split()[1]
        else:
            path.append(token)


@dataclass
class Module:
    """One Rust file. `code` has no comments, literals, tests or `use` lines."""

    file: Path
    parent: "Module | None"
    code: str = ""
    items: set[str] = field(default_factory=set)
    children: dict[str, "Module"] = field(default_factory=dict)
    names: dict[str, list[str]] = field(default_factory=dict)
    globs: list[list[str]] = field(default_factory=list)
    imports: list[list[str]] = field(default_factory=list)

    def root(self):
        return self.parent.root() if self.parent else self

    def with_descendants(self):
        yield self
        for child in self.children.values():
            yield from child.with_descendants()


def read_module(file, parent=None):
    module = Module(file, parent)
    code = without_tests(COMMENT_OR_LITERAL.sub(" ", file.read_text()))
    for is_public, tree in USE.findall(code):
        for name, path in used_paths(tree):
            if name == "*":
                path = path[:-1]
                module.globs.append(path)
            else:
                module.names[name] = path
            if not is_public:
                module.imports.append(path)
    module.code = USE.sub("", code)
    module.items = set(ITEM.findall(module.code))
    module.imports += [path.split("::") for path in PATH.findall(module.code)]
    folder = file.parent if file.stem in ("lib", "main", "mod") else file.with_suffix("")
    for name in re.findall(r"\bmod\s+(\w+)\s*;", module.code):
        own_file = folder / f"{name}.rs"
        child = own_file if own_file.exists() else folder / name / "mod.rs"
        module.children[name] = read_module(child, module)
    return module


def manifests(root):
    return [root / "proxy/Cargo.toml", *sorted(root.glob("proxy/crates/*/Cargo.toml"))]


def read_crates(root):
    """The root module of each crate, by the name that Rust code gives the crate."""
    crates = {}
    for manifest in manifests(root):
        name = tomllib.loads(manifest.read_text())["package"]["name"].replace("-", "_")
        library = manifest.parent / "src/lib.rs"
        crates[name] = read_module(library if library.exists() else library.with_stem("main"))
    return crates


def resolve(crates, module, path, followed=()):
    """The module that defines what `path` names in `module`, and the item's name there.

    The name is None if the path names the module itself. Both are None for what is not ours.
    """
    if not path:
        return module, None
    first, rest = path[0], path[1:]
    if (module.file, first) in followed:
        return None, None
    followed = (*followed, (module.file, first))
    nearby = {"crate": module.root(), "self": module, "super": module.parent, **module.children}
    if nearby.get(first):
        return resolve(crates, nearby[first], rest, followed)
    if first in module.names:
        return resolve(crates, module, module.names[first] + rest, followed)
    if first in crates:
        return resolve(crates, crates[first], rest, followed)
    if first in module.items:
        return module, first
    for glob in module.globs:
        found, name = resolve(crates, module, glob + path, followed)
        if found:
            return found, name
    return None, None


def all_modules(crates):
    return [module for crate in crates.values() for module in crate.with_descendants()]


def rust_imports(root):
    """For each file, the other files that it imports from, and the names that it takes."""
    crates = read_crates(root)
    imports = defaultdict(lambda: defaultdict(set))
    for module in all_modules(crates):
        for path in module.imports:
            found, name = resolve(crates, module, path)
            if found and name and found is not module:
                imports[module.file][found.file].add(name)
    return imports


def python_imports(root):
    package = root / "sdk/python/src/awning"
    imports = defaultdict(lambda: defaultdict(set))
    for file in package.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                base = file.parents[node.level - 1] if node.level else package.parent
                source = base.joinpath(*(node.module or "").split("."))
                for name in (alias.name for alias in node.names):
                    places = [source / f"{name}.py", source / "__init__.py", Path(f"{source}.py")]
                    found = next((place for place in places if place.exists()), file)
                    if found != file:
                        imports[file][found].add(name)
    return imports


def mutual_imports(root, imports):
    def taken(file, other):
        return f"{file.relative_to(root)} (takes {', '.join(sorted(imports[file][other]))})"

    return [
        f"{taken(file, other)} and {taken(other, file)} import each other"
        for file in sorted(imports)
        for other in sorted(imports[file])
        if file < other and file in imports.get(other, ())
    ]


def implemented_type(header):
    """The path of the type in what stands between `impl` and `{`."""
    header = header.replace("->", "")
    while (shorter := re.sub(r"<[^<>]*>", " ", header)) != header:
        header = shorter
    header = re.split(r"\bwhere\b", header)[0]
    subject = re.split(r"\bfor\b", header)[-1]
    return re.findall(r"\w+", re.sub(r"'\w+|\bmut\b|\bdyn\b|\+.*", "", subject))


def scattered_types(root):
    crates = read_crates(root)
    files = defaultdict(set)
    for module in all_modules(crates):
        for block in IMPL.finditer(module.code):
            body = module.code[block.end() : end_of_item(module.code, block.end() - 1)]
            found, name = resolve(crates, module, implemented_type(block[1]))
            if found and name and re.search(r"\bfn\b", body):
                files[found.file, name].add(str(module.file.relative_to(root)))
    return [
        f"{name} of {home.relative_to(root)} has methods in {len(places)} files: "
        + ", ".join(sorted(places))
        for (home, name), places in sorted(files.items())
        if len(places) > MOST_FILES_OF_A_TYPE
    ]


def upward_dependencies(root):
    faults = []
    for path in manifests(root):
        manifest = tomllib.loads(path.read_text())
        crate = manifest["package"]["name"].removeprefix("awning-")
        if crate not in CRATES:
            faults.append(f"the crate {crate} has no place in CRATES")
            continue
        above = {f"awning-{name}" for name in CRATES[: CRATES.index(crate)]}
        for name in sorted(above & set(manifest.get("dependencies", {}))):
            faults.append(f"the crate {crate} depends on {name}, which is above it")
    return faults


def test_no_two_rust_files_import_each_other():
    root = HERE.parents[1]
    imports = rust_imports(root)
    assert root / "proxy/src/main.rs" in imports
    pairs = mutual_imports(root, imports)
    assert not pairs, "\n".join(pairs)


def test_no_two_python_modules_import_each_other():
    root = HERE.parents[1]
    imports = python_imports(root)
    assert root / "sdk/python/src/awning/__init__.py" in imports
    pairs = mutual_imports(root, imports)
    assert not pairs, "\n".join(pairs)


def test_no_type_has_methods_in_more_than_four_files():
    types = scattered_types(HERE.parents[1])
    assert not types, "\n".join(types)


def test_crates_depend_only_on_those_below_them():
    faults = upward_dependencies(HERE.parents[1])
    assert not faults, "\n".join(faults)


def test_the_checks_find_each_fault_of_a_small_tree_and_nothing_else(tmp_path):
    method = "impl<T: Fn() -> u8> Shown for crate::Wide<T> { fn show() {} }"
    files = {
        "proxy/Cargo.toml": "package.name = 'awning-core'\ndependencies.awning-s3 = '1'",
        "proxy/src/lib.rs": "mod a; mod b; mod c; mod d; mod e; pub use a::Wide; pub use b::*;",
        "proxy/src/a.rs": "use crate::{c::{self}, Narrow as N};\npub struct Wide;\n"
        "impl Wide { fn new() { c::help('\"') } }",
        "proxy/src/b.rs": f"pub struct Narrow;\n{method}",
        "proxy/src/c/mod.rs": f"use super::d::D;\npub fn help() {{}}\n{method}",
        "proxy/src/d.rs": f"pub struct D; // crate::c::help\n{method}\n"
        "#[cfg(test)]\nmod tests { use crate::c::help; }",
        "proxy/src/e.rs": method,
        "sdk/python/src/awning/one.py": "from . import two",
        "sdk/python/src/awning/two.py": "def late():\n    from awning.one import name",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert [re.sub(r"[\w/]*/(src|awning)/", "", fault) for fault in all_faults(tmp_path)] == [
        "a.rs (takes Narrow) and b.rs (takes Wide) import each other",
        "a.rs (takes help) and c/mod.rs (takes Wide) import each other",
        "one.py (takes two) and two.py (takes name) import each other",
        "Wide of a.rs has methods in 5 files: a.rs, b.rs, c/mod.rs, d.rs, e.rs",
        "the crate core depends on awning-s3, which is above it",
    ]


def all_faults(root):
    return [
        *mutual_imports(root, rust_imports(root)),
        *mutual_imports(root, python_imports(root)),
        *scattered_types(root),
        *upward_dependencies(root),
    ]


if __name__ == "__main__":
    faults = all_faults(Path(sys.argv[1]).resolve())
    print("\n".join(faults) or "The layout is sound.")
    sys.exit(bool(faults))
