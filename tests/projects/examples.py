"""Small projects as their own tools set them up. Each has an engine script that adds a feature and its test."""

import json
from dataclasses import dataclass, field


@dataclass
class Example:
    tools: str
    files: dict[str, str]
    install: str  # in the user's checkout, and in a fresh clone
    test: str
    engine: str  # $F is the feature's name
    uncommitted: dict[str, str] = field(default_factory=dict)


PYTHON = {
    ".gitignore": ".venv\n__pycache__\n",
    "src/shop/__init__.py": "",
    "tests/test_shop.py": "import shop\n\n\ndef test_name():\n    assert shop.__name__\n",
    "pyproject.toml": """[project]
name = "shop"
version = "1"
requires-python = ">=3.11"

[dependency-groups]
dev = ["pytest"]

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
""",
}
ADD_PYTHON = r"""
printf 'VALUE = 1  \n\n\n' > src/shop/$F.py
printf 'from shop import %s\n\n\ndef test_it():\n    assert %s.VALUE == 1\n' $F $F > tests/test_$F.py
"""
FIXERS = "".join(
    f"      - {{id: {name}, name: {name}, entry: {name}, language: system, types: [text]}}\n"
    for name in ("trailing-whitespace-fixer", "end-of-file-fixer")
)
NODE_TOOLS = {
    "@commitlint/cli": "19.8.1",
    "@commitlint/config-conventional": "19.8.1",
    "husky": "9.1.6",
    "lint-staged": "15.5.2",
    "markdownlint-cli2": "0.17.2",
    "prettier": "3.10.3",
}
MARKDOWN = "markdownlint-cli2 '**/*.md' '.vralphy/**/*.md' '#node_modules' '#specs'"
NODE_TEST = 'import test from "node:test";\n\ntest("loads", () => import("./index.js"));\n'


def package(name, **more):
    return json.dumps({"name": name, "private": True, "type": "module", **more}, indent=2) + "\n"


def crate(name, more=""):
    return f'[package]\nname = "{name}"\nversion = "0.1.0"\nedition = "2021"\n{more}'


EXAMPLES = {
    "uv": Example("uv", PYTHON, "uv sync", "uv run pytest", ADD_PYTHON),
    "pre-commit": Example(
        "uv pre-commit trailing-whitespace-fixer end-of-file-fixer",
        PYTHON | {".pre-commit-config.yaml": f"repos:\n  - repo: local\n    hooks:\n{FIXERS}"},
        "uv sync && pre-commit install",
        "uv run pytest && pre-commit run --all-files",
        ADD_PYTHON,
        {"specs/app.md": "# App  \nIt works."},
    ),
    "pnpm": Example(
        "node pnpm",
        {
            ".gitignore": "node_modules\n",
            ".prettierignore": "pnpm-lock.yaml\nspecs\n",
            ".husky/pre-commit": "pnpm exec lint-staged\n",
            ".husky/commit-msg": 'pnpm exec commitlint --edit "$1"\n',
            ".lintstagedrc.json": '{ "*.{js,md}": "prettier --write --ignore-path .gitignore" }\n',
            ".commitlintrc.json": '{ "extends": ["@commitlint/config-conventional"] }\n',
            "pnpm-workspace.yaml": "packages:\n  - packages/*\n",
            "package.json": package(
                "shop",
                scripts={"prepare": "husky", "lint": f"prettier --check . && {MARKDOWN}", "test": "pnpm -r test"},
                devDependencies=NODE_TOOLS,
            ),
            "packages/cart/package.json": package("cart", scripts={"test": "node --test"}),
            "packages/cart/index.js": "export const total = 0;\n",
            "packages/cart/index.test.js": NODE_TEST,
        },
        "pnpm install",
        "pnpm lint && pnpm test && pnpm exec commitlint --from $(git rev-list --max-parents=0 HEAD)",
        r"""
echo "export const value   = 1" > packages/cart/$F.js
sed "s/index/$F/" packages/cart/index.test.js > packages/cart/$F.test.js
[ $F = two ] || echo "Subject: feat: add $F"
""",
        {"specs/app.md": "# App\n* It   works.\n"},
    ),
    "go": Example(
        "go",
        {
            "go.mod": "module example.com/shop\n\ngo 1.19\n",
            "shop.go": "package shop\n",
            "shop_test.go": 'package shop\n\nimport "testing"\n\nfunc TestNothing(t *testing.T) {}\n',
        },
        "true",
        "go test ./...",
        r"""
printf 'package shop\n\nconst %s = 1\n' $F > $F.go
printf 'package shop\n\nimport "testing"\n\nfunc Test_%s(t *testing.T) { t.Log(%s) }\n' $F $F > ${F}_test.go
""",
    ),
    "cargo": Example(
        "cargo rustc rustdoc cc ld as",
        {
            ".gitignore": "target\n",
            "Cargo.toml": crate("shop", '[workspace]\nmembers = ["cart"]\n'),
            "src/lib.rs": "#[test]\nfn nothing() {}\n",
            "cart/Cargo.toml": crate("cart"),
            "cart/src/lib.rs": "// one\n\n\n\n\n// two\n",
        },
        "cargo generate-lockfile",
        "cargo test --workspace",
        r"""
sed -i "s|// $F|pub fn $F() {}|" cart/src/lib.rs; mkdir -p cart/tests
printf '#[test]\nfn works() { cart::%s() }\n' $F > cart/tests/$F.rs
""",
    ),
    "lfs": Example(
        "uv git-lfs",
        PYTHON | {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"},
        "git lfs install && git lfs pull 2> /dev/null; uv sync",
        "uv run pytest && git lfs fsck",
        r"""
yes $F | head -c 6000000 > $F.bin
printf 'import os\n\n\ndef test_size():\n    assert os.path.getsize("%s.bin") == 6000000\n' $F > tests/test_$F.py
""",
    ),
}
