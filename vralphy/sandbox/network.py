"""Giving the gate a network of its own, so that no server of the user's can make it green.

The kernel counts the connections that fail in that network, which shows whether a red command may have needed another.
"""

import re
from collections import Counter
from dataclasses import dataclass

# A shell script that runs the command in $0, then copies the kernel's network counters to the file in $1.
# The trap lets it do so after a timeout too.
COUNTING = 'trap : TERM; /bin/sh -c "$0"; code=$?; command -p cat /proc/net/snmp > "$1"; exit $code'
ALONE = "The gate has a network of its own, so a test reaches only the servers that it starts itself."
_NO_NETWORK = re.compile(
    r"(?i)network is unreachable|\bE(NETUNREACH|AI_AGAIN|NOTFOUND)\b|name resolution|name or service not known"
    r"|(could ?n[o']t|unable to|failed to) (resolve|connect to) (host|proxy)|no such host|UnknownHost|dns error"
    r"|ProxyError|proxyconnect|ERR_(NAME_NOT_RESOLVED|INTERNET_DISCONNECTED)"
)
_TIMES_BEFORE_SHARING = 2  # a command that needs the network only once may have cached a download


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """What a command has tried in its own network."""

    outward: bool  # to another machine, or to a name server
    refused: bool  # to a port of this machine on which nothing listened
    served: bool  # to a server that it had started

    @classmethod
    def read(cls, text: str) -> "Traffic":
        """Parse /proc/net/snmp, which has a line of names above each line of numbers."""
        rows = [line.split() for line in text.splitlines()]
        used = {
            names[0] + name
            for names, numbers in zip(rows[::2], rows[1::2], strict=False)
            for name, number in zip(names, numbers, strict=False)
            if number != "0"
        }
        return cls(
            outward=not rows or bool(used & {"Ip:OutNoRoutes", "Udp:NoPorts"}),
            refused="Tcp:AttemptFails" in used,
            served="Tcp:PassiveOpens" in used,
        )


class GateNetwork:
    """What a run has learnt about the network needs of each gate command: build, lint and test.

    "Alone" means in a network of its own. A command is "shared" once it gets the machine's network from the start.
    """

    def __init__(self) -> None:
        self.green_alone: dict[str, Traffic] = {}
        self._times_needed: Counter[str] = Counter()  # how often in a row it needed the machine's network
        self.was_needed = False  # a command was green only with the machine's network

    @property
    def is_any_shared(self) -> bool:
        return any(map(self.is_shared, list(self._times_needed)))

    def is_shared(self, name: str) -> bool:
        return self._times_needed[_counts_as(name)] >= _TIMES_BEFORE_SHARING

    def note_green_alone(self, name: str, traffic: Traffic) -> None:
        self.green_alone[name] = traffic
        self._times_needed[name] = 0

    def note_green_with_network(self, name: str, alone: Traffic, *, was_slow: bool) -> None:
        """Record a command that was red alone, with the traffic `alone`, and then green with the machine's network."""
        self.was_needed = True
        needs_local_server = alone.refused and name not in self.green_alone
        self._times_needed[name] += _TIMES_BEFORE_SHARING if needs_local_server or was_slow else 1

    def may_need_more(self, name: str, traffic: Traffic, output: str) -> bool:
        """Whether a command that was red in its own network deserves a run with the machine's."""
        if not (traffic.outward or traffic.refused):
            return False
        if not (usual := self.green_alone.get(_counts_as(name))):
            return name != "check" or traffic.outward
        # Some tools look for updates on every run, and a dev server could stand in for a server of the tests.
        is_plain = not (usual.outward or traffic.refused or traffic.served)
        return is_plain or bool(_NO_NETWORK.search(output))


def _counts_as(name: str) -> str:
    """Checks and scenarios differ from one to the next, so each is taken to need what the tests need."""
    return "test" if name in ("check", "scenario") else name
