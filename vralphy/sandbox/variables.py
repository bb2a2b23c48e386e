"""The variables that a confined command does not inherit: secrets, database addresses and key agents' sockets."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from vralphy.project.layout import Project
from vralphy.project.secrets import has_login, is_secret_name, read_settings, registry_files, without_logins

_REGISTRIES = (
    "PIP_* UV_* POETRY_* PDM_* CONDA_* NPM_* npm_config_* pnpm_config_* NODE_AUTH_TOKEN YARN_* COREPACK_* BUN_*"
    " CARGO_REGISTR* GOPROXY GOAUTH BUNDLE_* COMPOSER_AUTH MAVEN_* ORG_GRADLE_PROJECT_* NuGetPackageSourceCredentials_*"
    " HEX_API_KEY ARTIFACTORY_* CODEARTIFACT_*"
).split()
_DATABASE_NAME = re.compile(
    r"(?i)(^|_)(DATABASE|DB|POSTGRES(QL)?|PG|MYSQL|MARIADB|MSSQL|SQL|MONGO(DB)?|REDIS|ELASTIC(SEARCH)?|OPENSEARCH"
    r"|CLICKHOUSE|CASSANDRA|NEO4J|SUPABASE|DATASOURCE|BROKER|KAFKA|QDRANT|WEAVIATE|MILVUS|CHROMA|PINECONE|COUCHDB"
    r"|INFLUX(DB)?|DYNAMODB|MEILI(SEARCH)?|TYPESENSE|SOLR|VALKEY|MEMCACHED?|RABBITMQ)(_\w+)?_"
    r"(URLS?|URI|HOSTS?|HOSTNAME|SERVERS?|ADDR(ESS)?|ENDPOINT|PORT|NAME|USER(NAME)?|DB|DATABASE|CONN(ECTION)?)$"
    r"|^PG(HOST|HOSTADDR|PORT|DATABASE|USER|SERVICE|SERVICEFILE|PASSFILE)$|CONNECTION_?STRING"
    r"|(^|_)(DATABASE|SQLITE)_(PATH|FILE)$"
)
_DATABASE_ADDRESS = re.compile(
    r"(?i)(postgres(ql)?|mysql2?|mariadb|mssql|sqlserver|oracle|mongodb|rediss?|amqps?|clickhouse|cockroachdb|neo4j"
    r"|bolt|libsql|jdbc:\w+)(\+\w+)?://"
)
_AGENT = re.compile(
    r"SSH_AGENT_PID|GPG_AGENT_INFO|\w*ASKPASS\w*|VSCODE_\w*IPC\w*|DBUS_SESSION_BUS_ADDRESS|KRB5CCNAME|KUBECONFIG"
    r"|OP_SESSION\w*|BW_SESSION|TMUX|VRALPHY_NOTIFY\w*"
)
_REFERENCE = re.compile(r"\$\{(?:env\.)?(\w+)")


@lru_cache(maxsize=1024)
def _is_private(name: str, value: str) -> bool:
    if name.upper().endswith("_PROXY") or name.startswith("GIT_CONFIG_"):  # nothing would work without them
        return False
    is_database = _DATABASE_NAME.search(name) or _DATABASE_ADDRESS.match(value)
    return bool(value and (is_secret_name(name) or has_login(value) or is_database or _AGENT.fullmatch(name)))


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def withheld(env: Mapping[str, str], passed: Iterable[str]) -> list[str]:
    return sorted(name for name, value in env.items() if _is_private(name, value) and not matches(name, passed))


@lru_cache(maxsize=2)
def _in_registry_settings(project: Project) -> tuple[str, ...]:
    files = *registry_files(project), *project.root.glob("*requirements*.txt"), project.root / "Pipfile"
    return tuple(name for file in files for name in _REFERENCE.findall(read_settings(file)))


def for_registries(project: Project) -> tuple[str, ...]:
    """The variables that a set-up needs to install from private registries."""
    return (*_REGISTRIES, *_in_registry_settings(project))


def inherited(env: Mapping[str, str], project: Project, passed: Iterable[str]) -> dict[str, str]:
    """`env` without its private variables, except those that match a pattern in `passed`."""
    result = dict(env)
    for name in withheld(env, passed):
        value = result.pop(name)
        if matches(name, _REGISTRIES) and has_login(value):
            # Keep the address, or a private package's name would be fetched from a public registry.
            result[name] = without_logins(value)
        elif name in _in_registry_settings(project):  # yarn runs no script if its settings name a missing variable
            result[name] = ""
    return result
