"""Claude Code runs this as its PermissionRequest hook. Without an answer from it, an unattended request is denied.

It allows the user's MCP tools, and edits. With folders as arguments, it allows edits only inside those.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any


def is_allowed(request: dict[str, Any], folders: list[str]) -> bool:
    # A request without suggestions comes from one of the user's `ask` rules. Nothing else shows that.
    if "permission_suggestions" not in request:
        return False
    if request["tool_name"].startswith("mcp__") or not folders:
        return True
    arguments = request["tool_input"]
    name = arguments.get("file_path") or arguments["notebook_path"]
    file = Path(request["cwd"], os.path.expanduser(name)).resolve()
    is_inside = any(file.is_relative_to(Path(folder).resolve()) for folder in folders)
    return is_inside and ".git" not in map(str.lower, file.parts)


if __name__ == "__main__" and is_allowed(json.load(sys.stdin.buffer), sys.argv[1:]):
    print(json.dumps({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}))
