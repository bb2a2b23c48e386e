"""An ACP agent whose model is the harness's shell script. Its first argument names a way to misbehave."""

import json
import os
import subprocess
import sys
import time

quirk = "".join(sys.argv[1:2])


def send(**message):
    print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)


def receive():
    line = sys.stdin.readline() or sys.exit()
    with open(f"{os.environ['LOG']}/received", "a") as log:
        log.write(line)
    return json.loads(line)


def take_turn(request):
    send(id=request["id"], method="its/own")
    assert receive()["error"]["code"] == -32601
    options = [{"optionId": f"id-{kind}", "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")]
    call = {
        "toolCallId": "1",
        "kind": "execute",
        "title": "work \ud83d",
        "content": ["x" * 8_000_000] * (quirk == "long"),
    }
    send(id="ask", method="session/request_permission", params={"options": options, "toolCall": call})
    answer = '{"verdict": true, "criteria": [{"criterion": "It works", "met": true}]}'
    if receive()["result"]["outcome"]["optionId"] == "id-allow_once":
        prompt = request["params"]["prompt"][0]["text"]
        answer = subprocess.run(["stand-in"], input=prompt, text=True, stdout=subprocess.PIPE).stdout
    for letter in answer:
        send(
            method="session/update",
            params={"update": {"sessionUpdate": "agent_message_chunk", "content": {"text": letter}}},
        )
    return {"stopReason": "end_turn", "usage": {"inputTokens": 90, "outputTokens": 10, "cachedReadTokens": 50}}


print("a banner\n{cut")
while request := receive():
    method = request["method"]
    if method == "session/prompt" and quirk.endswith("-on-one") and os.environ["VRALPHY_TASK"] == "one":
        time.sleep(600 * (quirk == "hangs-on-one"))
        send(id=request["id"], result={"stopReason": "end_turn"})
    elif method == "session/prompt":
        send(id=request["id"], result=take_turn(request))
        while quirk == "lingers":
            print("still here", file=sys.stderr, flush=True)
            time.sleep(0.2)
    elif method == "initialize":
        send(
            id=request["id"],
            result={
                "protocolVersion": 2 if quirk == "newer" else 1,
                "authMethods": [{"id": "cached_token"}] * (quirk == "cached-login"),
            },
        )
    elif method == "authenticate":
        quirk = "usual"
        send(id=request["id"], result={})
    elif quirk in ("logged-out", "cached-login"):
        send(id=request["id"], error={"code": -32000, "message": "Sign in"})
    else:
        settings = [{"id": "m", "category": "model"}, {"id": "e", "category": "thought_level"}] * (quirk != "plain")
        send(id=request["id"], result={"sessionId": "s", "configOptions": settings})
        time.sleep(600 * (quirk == "deaf"))
