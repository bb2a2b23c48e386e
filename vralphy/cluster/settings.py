"""Which of the user's settings travel to a worker, and which the worker adds."""

from dataclasses import replace

from vralphy.paths import CONFIG
from vralphy.project.layout import Project
from vralphy.settings import loading
from vralphy.settings.config import ClusterConfig, Config, EngineConfig, Threads


def for_workers(config: Config, project: Project | None) -> Config:
    """Return only the settings that calls and gates need.

    A variable in an engine's `env` may be a secret. It is sent only if git does not ignore the project's config file,
    and the user's own config file does not set the same value.
    """
    is_public = project and not project.git.ask("check-ignore", "--", f"./{project.prefix}{CONFIG}")
    private = loading.load(None, {}).engines
    engines = {}
    for name, engine in config.engines.items():
        private_env = private.get(name, EngineConfig()).env
        public = engine.env.items() - private_env.items() if is_public else ()
        engines[name] = replace(engine, env=dict(public))
    return Config(
        plan_file=config.plan_file,
        sandbox=config.sandbox,
        sandbox_readable=config.sandbox_readable,
        sandbox_writable=config.sandbox_writable,
        pass_env=config.pass_env,
        gate=config.gate,
        threads=Threads(setup=config.threads.setup),
        cluster=ClusterConfig(keys=config.cluster.keys),  # so that a worker on this machine hides that folder
        engines=engines,
    )


def on_worker(sent: Config) -> Config:
    """Add the worker's own user config, which may define engines, extend their `env` and widen the sandbox."""
    own = loading.load(None, {})
    engines = {**own.engines, **sent.engines}
    for name, engine in own.engines.items():
        chosen = engine if engine.command or engine.acp else engines[name]
        engines[name] = replace(chosen, env={**engines[name].env, **engine.env})
    return replace(
        sent,
        engines=engines,
        sandbox_readable=(*sent.sandbox_readable, *own.sandbox_readable),
        sandbox_writable=(*sent.sandbox_writable, *own.sandbox_writable),
        pass_env=(*sent.pass_env, *own.pass_env),
    )
