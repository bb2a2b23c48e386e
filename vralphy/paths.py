"""The names of the files that vralphy reads and writes, from the root of a project."""

FOLDER = ".vralphy"
PLAN = "IMPLEMENTATION_PLAN.md"
GUIDE = f"{FOLDER}/AGENTS.md"
CONFIG = f"{FOLDER}/config.toml"
KNOWN_FAILURES = f"{FOLDER}/known-failures.txt"
PROMPTS = f"{FOLDER}/prompts"
DECISIONS = f"{FOLDER}/decisions.md"
PLANNED = f"{FOLDER}/planned.txt"
IMPORTED = f"{FOLDER}/imported"
PLAYBOOK = f"{FOLDER}/playbook.md"
RESEARCH = f"{FOLDER}/research"
SPECS = "specs"
TOOLS = ".tools"  # beside a private checkout: what other programs keep for it, such as Poetry's environment
MANIFESTS = (
    "pyproject.toml setup.py setup.cfg requirements.txt tox.ini package.json go.mod Cargo.toml "
    "pom.xml build.gradle build.gradle.kts Makefile"
).split()
