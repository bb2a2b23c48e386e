"""The pinned CLIs, each pointed at its scripted model server. A missing CLI is a failure."""

import hashlib
import json
import shutil
import tempfile
import threading
from pathlib import Path

import psutil
import pytest

from tests.harness import Scratch
from tests.real import acp_server, claude_server, codex_server, opencode_server

INSTALLED = Path(__file__).parents[2] / ".engines/node_modules/.bin"
NODE = INSTALLED.parents[1] / "node/bin/node"  # where the machine's own is too old
NATIVE = {"claude": claude_server, "codex": codex_server, "opencode": opencode_server}
ACP = dict.fromkeys(("gemini", "copilot", "qwen"), acp_server) | {"mine": opencode_server}  # that is `opencode acp`
SERVERS = NATIVE | ACP
MODELS = {
    "claude": ("sonnet", "haiku"),
    "codex": ("gpt-6.3-astra", "gpt-6-luna"),
    "opencode": ("anthropic/claude-sonnet-4-5", "anthropic/claude-haiku-4-5"),
    "mine": ("anthropic/claude-sonnet-4-5", "anthropic/claude-haiku-4-5"),
    "gemini": ("gemini-2.5-pro", "gemini-2.5-flash-lite"),
    "copilot": ("gpt-4.1", "gpt-4o"),
    "qwen": ("qwen3-coder-plus", "qwen3-coder-flash"),
}


class RealEngine(Scratch):
    def __init__(self, folder, name):
        super().__init__(folder)
        self.may_fork = False  # `processes` goes by the environment that a process was started with
        self.without_side_calls()  # a model server plays its turns in order, whoever asks
        program = "opencode" if name == "mine" else name
        assert (INSTALLED / program).exists(), f"{program} is not installed; run `make test-engines`"
        assert self.offer("node", "rg"), "node and rg must be installed"
        if NODE.exists():
            (self.bin / "node").unlink()
            (self.bin / "node").symlink_to(NODE)
        (self.bin / program).symlink_to((INSTALLED / program).resolve())
        if name == "mine":
            self.write({"../home/.config/vralphy/config.toml": '[engines.mine]\nacp = ["opencode", "acp"]\n'})
        self.name, self._server = name, None
        self.model, self.executor = MODELS[name]
        self.env |= {
            "VRALPHY_ENGINE": name,
            "VRALPHY_MODEL": self.model,
            "VRALPHY_EXECUTOR": self.executor,
            "VRALPHY_SANDBOX_WRITABLE": str(self.log),  # for the stand-in, as a fallback
            "SHELL": str(self.bin / "bash"),
        }

    def configure(self, **config):
        super().configure(engine=self.name, **config)

    def use_sandbox(self, kind):
        """Landlock is what a machine without bubblewrap gets."""
        assert kind != "bubblewrap" or self.offer("bwrap"), "bubblewrap must be installed"
        return self if kind else self.without_sandbox()

    def serve(self, *turns):
        """Start over with these model turns. Text is an answer."""
        self.stop_serving()
        (self.log / "requests").unlink(missing_ok=True)
        turns = [{"say": turn} if isinstance(turn, str) else turn for turn in turns]
        self._server = SERVERS[self.name].ModelServer(turns, log=self.log / "requests")
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.env |= getattr(self, f"_point_{self.name}")(f"http://127.0.0.1:{self._server.server_port}")

    def stop_serving(self):
        if self._server:
            self._server.shutdown()
            self._server.socket.close()

    def _point_claude(self, url):
        quiet = "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC DISABLE_TELEMETRY DISABLE_AUTOUPDATER"
        return {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy-key"} | dict.fromkeys(quiet.split(), "1")

    def _point_codex(self, url):
        provider = f'name = "scripted", base_url = "{url}/v1", env_key = "CODEX_API_KEY"'
        config = f"""model_provider = "scripted"
            model_providers.scripted = {{ {provider}, request_max_retries = 0, stream_max_retries = 0 }}
            check_for_update_on_startup = false
            analytics.enabled = false
            features = {{ plugins = false, apps = false }}"""
        self.write({"../home/.codex/config.toml": config})
        return {"CODEX_API_KEY": "dummy"}

    def _point_opencode(self, url):
        config = {"enabled_providers": ["anthropic"], "provider": {"anthropic": {"options": {"baseURL": f"{url}/v1"}}}}
        quiet = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        return {
            "ANTHROPIC_API_KEY": "dummy",
            "npm_config_offline": "true",
            "OPENCODE_PURE": "1",
            "OPENCODE_CONFIG_CONTENT": json.dumps(config),
        } | {f"OPENCODE_DISABLE_{name}": "1" for name in quiet}

    _point_mine = _point_opencode

    def _point_gemini(self, url):
        return {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": url}

    def _point_copilot(self, url):
        return {
            "COPILOT_OFFLINE": "true",
            "COPILOT_PROVIDER_BASE_URL": f"{url}/v1",
            "COPILOT_PROVIDER_API_KEY": "dummy",
        }

    def _point_qwen(self, url):
        return {"OPENAI_API_KEY": "dummy", "OPENAI_BASE_URL": f"{url}/v1"}

    @property
    def workplace(self):
        """The private checkout in which a serial run calls its engine. A scripted tool call needs the path."""
        digest = hashlib.sha256(f"{self.root}/.git:".encode()).hexdigest()[:8]
        return self.home / f"vralphy-checkouts/project-{digest}/work1/project"

    @property
    def processes(self):
        """All that still run with this test's home."""
        found = psutil.process_iter(["environ", "cmdline"])
        return [p.info["cmdline"] for p in found if (p.info["environ"] or {}).get("HOME") == str(self.home)]

    @property
    def requests(self):
        """The bodies of the model requests so far."""
        entries = map(json.loads, self.logged("requests").splitlines())
        return [body for entry in entries if (body := entry.get("body") or entry.get("request"))]


@pytest.fixture(params=list(NATIVE))
def real(request):
    # Not under /tmp, all of which a sandbox may write to.
    folder = Path(tempfile.mkdtemp(prefix="vralphy-test-", dir="/var/tmp")).resolve()
    scratch = RealEngine(folder, request.param)
    yield scratch
    scratch.stop_serving()
    scratch.close()
    shutil.rmtree(folder)
