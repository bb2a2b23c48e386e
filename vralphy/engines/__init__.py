"""The engine protocol. These names are the public Python API."""

from vralphy.engines.protocol import (
    Chunk,
    Engine,
    ExecuteOptions,
    Failure,
    FailureKind,
    Quota,
    Result,
    Text,
    ToolCall,
    Usage,
)

__all__ = [
    "Chunk",
    "Engine",
    "ExecuteOptions",
    "Failure",
    "FailureKind",
    "Quota",
    "Result",
    "Text",
    "ToolCall",
    "Usage",
]
