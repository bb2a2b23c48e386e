"""Collecting what `vralphy cluster status` shows. This needs no project, and does not disturb a running build."""

import os

from msgspec import Struct

from vralphy.cluster import client, relay, settings
from vralphy.cluster import messages as m
from vralphy.cluster.link import Link, Lost
from vralphy.engines import registry
from vralphy.engines.survey import EngineState
from vralphy.process.task_group import together
from vralphy.project.layout import Project
from vralphy.settings.config import Config

_LEASE = 15.0


class WorkerState(Struct):
    address: str
    name: str = ""
    version: str = ""
    slots: int = 0
    free: int = 0
    engines: list[EngineState] = []  # only the installed engines
    problem: str = ""

    @property
    def logins(self) -> str:
        states = {True: " (logged in)", False: " (not logged in)", None: ""}
        return ", ".join(engine.name + states[engine.logged_in] for engine in self.engines) or "none"


async def workers(config: Config, project: Project | None) -> list[WorkerState]:
    survey = m.Survey(job="survey", engines=registry.names(config), settings=settings.for_workers(config, project))
    async with client.connect(config.cluster) as connection, together() as group:
        states = [WorkerState(address) for address in await connection.workers()]
        for state in states:
            group.start_soon(_examine, connection, state, survey)
    return sorted(states, key=lambda state: (state.name, state.address))


async def _examine(connection: client.Connection, state: WorkerState, survey: m.Survey) -> None:
    def take(reply: m.Reply) -> None:
        if isinstance(reply, m.Surveyed):
            state.engines = [engine for engine in reply.engines if engine.installed]

    try:
        hello = await connection.hello(state.address)
    except client.NoAnswer as problem:
        state.problem = str(problem)
        return
    state.name = hello.name
    state.version = hello.version
    state.slots = hello.slots
    state.free = hello.free
    if hello.version != relay.version():
        state.problem = f"this machine has vralphy {relay.version()}"
        return
    link = Link(connection, state.address, _LEASE)
    async with together() as group:
        group.start_soon(link.run, os.urandom(8).hex(), take, lambda: None)
        try:
            await link.run_job(survey, take)
        except Lost as problem:
            state.problem = str(problem)
        link.send(m.Close(""))
