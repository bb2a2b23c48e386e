"""What one shell command is for, judged by its words, and whether vralphy may run it."""

import re

# Words of a deployment, such as `npm publish` or `git push`. An option such as `--release` does not match.
_PUBLISHES = re.compile(
    r"(?i)(?<![a-z])(?<!--)(deploy|publish|release(?![a-z])|twine|terraform|pulumi|kubectl|helm |ansible|serverless"
    r"|vercel|netlify|wrangler|flyctl|heroku|gcloud)|\b(git|docker) push\b"
)
# These reach other machines too, but a script may well use one for a test.
_REACHES_OUT = re.compile(r"(?<![\w/.-])(upload|login|aws|az|ssh|scp|rsync|gh|docker(-compose)?)(?![\w/.-])")
# Commands that install or download programs, such as `apt-get`, `go install` or `npm i -g`.
_CHANGES_MACHINE = re.compile(
    r"(?<![\w-])(sudo|apt(-get)?|apk|dnf|yum|brew|choco|conda|mamba|rustup|nvm|corepack|pipx|curl|wget|gem)\b"
    r"|\b(go|cargo|uv tool|uv python|playwright) (install|get)\b| (-g|--global)\b"
)
# Commands such as `jest --watch`, `eslint --fix`, or `black` without `--check`, and npm's stub for a test script.
_NEVER_ENDS_OR_REWRITES = re.compile(
    r"no test specified|--fix(?![\w-])|:fix\b|--write|next lint|--watch(?!\w*=false)"
    r"|\b(ruff format|cargo fmt|black|isort)(?![\w-])(?!.*--(check|diff))|\bgo fmt|gofmt (-\w )*-w"
)
# The first role whose pattern matches counts. Examples, in order: `npm ci`, `ruff check`, `go test`, `cargo build`.
_ROLES = {
    "setup": r"\b(pip3?|poetry|pdm|pipenv|bundle|composer|npm|pnpm|yarn|bun) (install|i|ci)\b(?![:-])"
    r"|\buv (sync|venv)\b|^yarn( --\S+)*$"
    r"|\bgo mod download\b|\bcargo fetch\b|\bmix deps\.get\b|^make (install|deps|init|setup)\S*$",
    "lint": r"(?<![a-z])(\w*lint\w*|ruff|flake8|clippy|vet|staticcheck|mypy|pyright|tsc|tsd|type[-:]?check\w*|typing"
    r"|(check|test)[-:]types|pre-commit run|prek run|biome|xo|prettier|black|isort|gofmt|rubocop|style"
    r"|(fmt|format)\b.*check|check[-:](fmt|format))(?![a-z])",
    "test": r"(?<![\w.=/-])(tests?|py\.?test|unittest|jest|vitest|mocha|ava|rspec|phpunit|nextest|ctest|[tn]ox"
    r"|gotestsum|coverage run)\b(?!/)(?<!^test)"
    r"|\b(make|just|gradlew?) (-\S+ )*(check|coverage)$|\bmvnw? .*\b(verify|package)\b"
    r"|--test\b|/(run[-_])?tests?(\.sh)?( |$)",
    "build": r"\b(go|cargo|dotnet|swift|zig|pnpm|yarn|run|make) build\b|^cmake |^make( -\S+)*( all)?$|\bcargo check\b",
}
_ONLY_PREPARES = re.compile(r"^(echo|printf|mkdir|rm|cp|mv|cat|ls|git|npm (rm|ls|list|config))\b| --version$")


def role_of(command: str) -> str:
    """One of setup, lint, test and build, or an empty string. A command that also runs tests counts as a test."""
    parts = [part.strip(" ()") for part in command.split("&&")]
    roles = [_role_of_part(part) for part in parts if not _ONLY_PREPARES.search(part)]
    return next((role for role in ("test", "lint", "build", "setup") if role in roles), "")


def _role_of_part(part: str) -> str:
    return next((role for role, pattern in _ROLES.items() if re.search(pattern, part)), "")


def is_unfit(text: str) -> bool:
    """Whether a command, or a script's text, waits for changes or rewrites source files."""
    return bool(_NEVER_ENDS_OR_REWRITES.search(text))


def publishes(text: str) -> bool:
    return bool(_PUBLISHES.search(text))


def obstacle(command: str) -> str:
    """Why vralphy must not run a command that it has found and the user has not given. An empty string if it may."""
    if publishes(command) or _REACHES_OUT.search(command):
        return "it may deploy or publish"
    if _CHANGES_MACHINE.search(command):
        return "it installs or downloads a program"
    return "it rewrites files or never ends" if is_unfit(command) else ""
