"""Secrets are withheld from commands, masked in all text, and kept out of commits."""

import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import PLAN, script
from tests.helpers import ONE_ATTEMPT, SECRET, create_with_claude, long_case, recorded_stream
from vralphy import masking
from vralphy.project.secrets import secret_values

PASSWORD, TOKEN, REGISTRY_TOKEN = "Zq7madeUp/Passw0rd", "f3b1made9up4token77aa01", "n0tARealRegistryT0ken1"
PATH_KEY = "Zx81Kq0Lm3Np7Rs5Tu9Vw2Yb4"
KEY = "-----BEGIN " + "PRIVATE KEY-----\n" + "TWFkZVVwS2V5TWFkZVVwS2V5\n" * 3


def create(repo, env_file=f"DB_PASSWORD={PASSWORD}\n", files=None, **config):
    repo.env["SERVICE_TOKEN"] = TOKEN
    repo.write({"../home/.npmrc": f"//registry.example.com/:_authToken={REGISTRY_TOKEN}\n"})
    config = {"limits": ONE_ATTEMPT, "threads": {"copy": [".env"]}} | config
    return repo.create(files={".gitignore": ".env\n", ".env": env_file} | (files or {}), **config)


def stored_text(repo):
    """All that vralphy keeps of a run, but for saved work."""
    files = (file for file in (repo.root / ".git/vralphy").rglob("*") if file.is_file())
    return "".join(file.read_text(errors="replace") for file in files if "saved" not in file.parts)


def test_what_a_failing_test_prints_is_masked_everywhere(repo):
    create(repo)
    (repo.log / "test.sh").write_text('cat .env ~/.npmrc; echo "$SERVICE_TOKEN $HOME"; cat "$LOG/more"; false')
    (repo.log / "more").write_text(f"{SECRET} {quote(PASSWORD, safe='')}\n{KEY}")
    repo.configure(
        gate={"test": '! grep -rs BUG src || sh "$LOG/test.sh"'},
        limits={"attempts": 2},
        threads={"copy": [".env"]},
        pass_env=["SERVICE_TOKEN"],
        notify='cat >> "$LOG/notified"',
    )
    repo.engine(default="work BUG$N; cat .env; tick")
    shown = repo.run("build", code=4).text + repo.run("log", "--json").text
    repo.run("report", "--html", "../report.html")
    shared = repo.run("report", "--markdown").text + repo.read("../report.html") + repo.logged("notified")
    assert "DB_PASSWORD=[masked DB_PASSWORD]" in repo.prompt(2)
    assert "[masked SERVICE_TOKEN] ~" in shared
    assert str(repo.home) not in shared
    everything = shown + shared + repo.prompt(2) + repo.read(PLAN) + stored_text(repo)
    secrets = "madeUp", TOKEN, REGISTRY_TOKEN, SECRET, KEY.split()[-1]
    assert [secret for secret in secrets if secret in everything] == []


@pytest.mark.parametrize(
    "leak",
    [
        "cp .env .env.example",
        long_case(f"echo '  - note: {TOKEN}' >> {PLAN}"),
        long_case(f"echo '- [ ] Use {TOKEN}' >> {PLAN}"),
        long_case(f"echo 'The token is {TOKEN}' >> .vralphy/AGENTS.md"),
        long_case("cp ~/.npmrc src/registry.txt"),
        long_case(f"touch src/{TOKEN}.txt"),
        long_case(f"ln -s {TOKEN} src/link"),
        long_case("echo Subject: Use $(cat .env); echo Summary: It is $(cat .env)"),
    ],
)
def test_no_secret_enters_a_commit(repo, leak):
    create(repo, limits={"attempts": 2}).engine(f"work; tick; {leak}")
    repo.run("build", code=None)
    history = repo.git("log", "--all", "-p", "--name-only") + repo.git("log", "--all", "-p")
    assert [secret for secret in (PASSWORD, TOKEN, REGISTRY_TOKEN) if secret in history] == []
    assert repo.calls[0] == "build:one"


@pytest.mark.long
@pytest.mark.parametrize("path", [PLAN, "specs/app.md"])
def test_a_secret_that_the_user_has_typed_into_an_input_is_not_committed(repo, path):
    create(repo).write({path: f"- [ ] one\n  Log in with {TOKEN}.\n"})
    ran = repo.run("build", code=None)
    assert not repo.reachable(TOKEN)
    assert TOKEN in repo.read(path)
    assert (path in ran.text, "SERVICE_TOKEN" in ran.text, TOKEN in ran.text + repo.prompt(1)) == (True, True, False)


@pytest.mark.long
@pytest.mark.parametrize(
    "env_file",
    [
        f"\ufeffDB_PASSWORD={PASSWORD}\r\nA=1\r\n",
        f"# Mine\n\nnot a setting\nexport db_password='{PASSWORD}' # live\n",
        f"A=1\n# OLD_PASSWORD={PASSWORD}\n",
        f"RPC_URL=https://rpc.example.com/v2/{PATH_KEY}\n",
        f'URL="postgres://app:{quote(PASSWORD, safe="")}@db/app"',
    ],
)
def test_an_env_file_is_read_as_people_save_it(repo, env_file):
    create(repo, env_file).engine(f"echo {PASSWORD} {PATH_KEY} > src/settings.txt; tick")
    assert "src/settings.txt holds the value of" in repo.run("build", code=4).text


def test_ordinary_and_committed_values_do_not_trip_honest_work(repo):
    values = {
        "DB_PASSWORD": "postgres",
        "SECRET_KEY": "change-me-in-production",
        "API_TOKEN_URL": "https://example.com/oauth/token",
        "HOST": "localhost",
        "GITHUB_TOKEN": "ghp_" + "x" * 36,
        "TEST_TOKEN": "abc123def456ghi789jkl0",
    }
    env_file = "".join(f"{name}={value}\n" for name, value in values.items())
    create(repo, env_file, {"compose.yml": values["TEST_TOKEN"]}).engine("cp .env .env.example; tick")
    repo.run("build")
    assert repo.read(".env.example") == env_file


@pytest.mark.parametrize(
    ("name", "value", "secrets"),
    [
        ("DATABASE_URL", "postgres://app:S3cr3tXy9@db/app", ["S3cr3tXy9"]),
        ("DATABASE_URL", "postgres://postgres:postgres@localhost/app", []),
        ("STORAGE", "Name=shop;AccountKey=Qm9ndXNLZXk5OTk=;", ["Qm9ndXNLZXk5OTk="]),
        ("apiKey", "k9J2mQ4xP7", ["k9J2mQ4xP7"]),
        ("TOKEN_FILE", "/run/secrets/token", []),
        ("TOKENIZERS_PARALLELISM", "false", []),
        ("MAX_TOKENS", "100000000", []),
        ("GIT_AUTHOR_NAME", "Pat O'Neill", []),
        ("NEXT_PUBLIC_API_KEY", "k9J2mQ4xP7k9J2mQ4xP7", []),
        ("PASSWORD", "${DB_PASSWORD}", []),
        ("DBPASS", "Tr0ub4dor&3", ["Tr0ub4dor&3"]),
        ("DB_PASSWORD_PROD", "83920174652", ["83920174652"]),
        ("TOKEN_EXPIRY", "86400555", []),
        ("TOKEN_ENCODING", "cl100k_base", []),
        ("PASSWORD_HASHER", "argon2id", []),
        ("CACHE_BYPASS", "Tr0ub4dor&3", []),
    ],
)
def test_which_values_are_secrets(name, value, secrets):
    assert sorted(set(secret_values(name, value, is_private=False))) == secrets


@pytest.fixture
def known_password(monkeypatch):
    monkeypatch.setattr(masking, "_secrets", None)  # so that it is put back
    masking.use(lambda: {PASSWORD: "PASSWORD"}, is_public=lambda _: False)


@pytest.mark.usefixtures("known_password")
def test_a_stream_is_masked_alike_however_it_is_cut():
    @given(st.lists(st.sampled_from([PASSWORD, SECRET, KEY, "word", "\n", "é"]), max_size=8), st.integers(1, 90))
    def check(parts, size):
        data, stream = " ".join(parts).encode(), masking.MaskedStream()
        blocks = (stream.add(data[start : start + size]) for start in range(0, len(data), size))
        masked = b"".join(blocks) + stream.finish()
        assert masked == masking.mask_bytes(data)
        assert not any(secret.encode() in masked for secret in (PASSWORD, SECRET, KEY.split()[-1]))
        assert isinstance(json.loads(masking.mask(json.dumps(parts))), list)

    check()


WITHHELD = {
    "GITHUB_TOKEN": TOKEN,
    "DATABASE_URL": "postgres://localhost/shop",
    "PGHOST": "db.example.com",
    "CACHE": "redis://localhost",
    "SSH_AUTH_SOCK": "/run/agent",
    "AWS_SECRET_ACCESS_KEY": "x",
    "OPENAI_API_KEY": "x",
}


def names_in(repo, file, among):
    return {line.partition("=")[0] for line in repo.logged(file).splitlines()}.intersection(among)


@pytest.mark.parametrize("flags", [[], long_case(["--no-sandbox"])])
def test_each_command_inherits_only_its_own_secrets(repo, flags):
    own = {"ANTHROPIC_API_KEY": "x", "NPM_TOKEN": "x", "TEST_DB_URL": "x", "EDITOR": "vi"}
    gate, threads = {"test": 'env > "$LOG/gate.env"'}, {"setup": 'env > "$LOG/setup.env"'}
    create_with_claude(repo, gate=gate, threads=threads, pass_env=["TEST_*"])
    repo.hook("pre-commit", 'env > "$LOG/hook.env"')
    repo.run("build", *flags, env=WITHHELD | own)
    inherited = {who: names_in(repo, f"{who}.env", WITHHELD | own) for who in ("1", "gate", "hook", "setup")}
    usual = {"TEST_DB_URL", "EDITOR"}
    assert inherited == {
        "1": {*usual, "ANTHROPIC_API_KEY"},
        "gate": usual,
        "hook": usual,
        "setup": {*usual, "NPM_TOKEN"},
    }


@pytest.mark.long
@pytest.mark.parametrize(("bedrock", "passed"), [("1", {"AWS_SECRET_ACCESS_KEY"}), ("0", set())])
def test_an_engine_keeps_the_cloud_that_it_is_set_to_use(repo, bedrock, passed):
    create_with_claude(repo).run("build", env=WITHHELD | {"CLAUDE_CODE_USE_BEDROCK": bedrock})
    assert names_in(repo, "1.env", WITHHELD) == passed


@pytest.mark.long
def test_a_first_gate_that_fails_is_told_what_was_withheld(repo):
    script(repo.bin / "needs-database", ': "${DATABASE_URL:?}"')
    repo.create(gate={"test": "needs-database"})
    said = repo.run("build", code=1, env=WITHHELD).stderr
    assert ("DATABASE_URL" in said, "pass_env" in said, repo.calls) == (True, True, [])
    repo.configure(gate={"test": 'test -n "$PGHOST"'}, limits=ONE_ATTEMPT)
    assert "withheld: AWS_SECRET_ACCESS_KEY, CACHE, DATABASE_URL" in repo.run("build", code=4, env=WITHHELD).text


@pytest.mark.long
def test_a_login_that_fails_is_told_what_was_withheld(repo):
    create_with_claude(repo, default=f"{recorded_stream('auth_401')}; exit 1")
    assert "withheld: PROXY_TOKEN" in repo.run("build", code=5, env={"PROXY_TOKEN": TOKEN}).text
