import asyncio
import json
import os
import subprocess
import sys
import urllib.error
import urllib.request

import pytest
from mcp import Client, StdioServerParameters

COMMAND = ["-m", "pulse_agent", "mcp", "--tools", "manifest", "--db", "loops/registry.db"]
OUTCOME = {"action_id": "a", "status": "success", "causal_parent_ids": []}


def test_the_references_tools_and_resources_over_stdio(project, fixtures):
    manifest = json.loads((fixtures / "manifests" / "best_possible.json").read_text())
    manifest["connections"] = [{"id": "c", "emit_phase": "note", "token": "OutcomeSignal", "to_loop": "b.b"}]

    async def talk(client):
        async def call(tool, failing=False, **arguments):
            result = await client.call_tool(tool, arguments)
            assert (result.is_error, result.structured_content) == (failing, None), result.content
            return json.loads(result.content[0].text)

        async def read(uri):
            return json.loads((await client.read_resource(f"pulse://{uri}")).contents[0].text)

        assert len((await client.list_tools()).tools) == 10
        assert (await call("validate_manifest", manifest={**manifest, "extra": 1}))["schema_valid"] is False
        [error] = (await call("register_manifest", True, manifest={**manifest, "extra": 1}))["errors"]
        assert (error["keyword"], error["params"]) == ("additionalProperties", {"additionalProperty": "extra"})
        assert "-32602" in (await client.call_tool("validate_manifest", {"manifest": {}})).content[0].text
        report = (await call("register_manifest", manifest=manifest))["conformance"]
        assert report == await call("run_conformance", loop_id="case.base") == await read("conformance/case.base")
        assert await call("get_manifest", loop_id="case.base") == {"manifest": manifest, "conformance": report}
        assert await call("get_manifest", True, loop_id="a.b") == {"error": "loop not found", "loop_id": "a.b"}
        assert (await call("resolve_phase", loop_id="case.base", phase_id="edit"))["phase"]["kind"] == "act"
        assert (await call("list_loops"))["count"] == (await read("manifests/recent"))["count"] == 1
        assert (await call("trace_connection", loop_id="case.base"))["reachable_loops"] == ["case.base", "b.b"]
        assert '"case.base" -> "b.b"' in (await call("export_topology", format="dot"))["dot"]
        sent = await call("emit_signal", source="pulse://loops/case.base", token="OutcomeSignal", data=OUTCOME)
        [signal] = (await call("receive_signal", loop_id="b.b"))["signals"]
        assert (signal["ce_id"], signal["data"]) == (sent["envelope"]["id"], OUTCOME)
        assert (await read("signals/recent"))["signals"][0]["delivered_to"] == "b.b"
        assert (await read("runtime/health"))["counts"] == {"manifests": 1, "signals": 1, "connections": 1}

    async def connect():
        async with Client(StdioServerParameters(command=sys.executable, args=COMMAND, env={**os.environ})) as client:
            await talk(client)

    asyncio.run(connect())
    assert (project.root / "loops" / "registry.db").exists()


@pytest.mark.usefixtures("project")
def test_http_is_on_loopback_and_needs_its_token():
    command = [sys.executable, *COMMAND, "--transport", "http", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url, token = server.stdout.readline().strip(), server.stdout.readline().split()[-1]

            def post(**headers):
                body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "list_loops"}}
                headers = {"Content-Type": "application/json", "Accept": "application/json", **headers}
                opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                try:
                    return json.load(opener.open(urllib.request.Request(url, json.dumps(body).encode(), headers)))
                except urllib.error.HTTPError as error:
                    return error.code

            assert url.startswith("http://127.0.0.1:")
            assert (post(), post(Authorization="Bearer wrong")) == (401, 401)
            assert post(Authorization=f"Bearer {token}", Origin="http://example.com") == 403
            assert json.loads(post(Authorization=f"Bearer {token}")["result"]["content"][0]["text"])["count"] == 0
        finally:
            server.kill()
