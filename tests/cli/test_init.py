import json
import os
import subprocess
import tomllib

import pytest

from pulse_agent.errors import Refused
from pulse_agent.serve.hosts import connecting
from pulse_agent.serve.hosts.known import known_hosts
from tests.support.memory import FP16

THEIR_HOOKS = {"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "date"}]}]}, "model": "é"}
THEIRS = {
    ".claude.json": json.dumps({"numStartups": 3, "mcpServers": {"db": {"command": "db"}}}, indent=2),
    ".claude/settings.json": json.dumps(THEIR_HOOKS, indent=4, ensure_ascii=False) + "\n",
    ".codex/config.toml": '# mine\nmodel = "o3"  # why\n\n[mcp_servers.db]\ncommand = "db"\n\n[tui]\nbell = true\n',
    ".cursor/mcp.json": "\ufeff" + json.dumps({"mcpServers": {"db": {"url": "x"}}}, indent="\t").replace("\n", "\r\n"),
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    folder = tmp_path / "user's home"
    folder.mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", os.fspath(tmp_path / "bin"))
    monkeypatch.setenv("PULSE_HOME", str(tmp_path / "pulse state"))
    return folder


def write(home, files):
    for name, text in files.items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_bytes(text.encode())


def contents(home):
    return {path.relative_to(home).as_posix(): path.read_bytes().decode() for path in home.rglob("*") if path.is_file()}


def test_only_installed_hosts_are_set_up(pulse, home):
    assert pulse("init", "--yes").exit_code == 2
    (home / ".cursor").mkdir()
    assert pulse("init", "--yes").exit_code == 0
    assert list(contents(home)) == [".cursor/mcp.json"]
    server = json.loads(contents(home)[".cursor/mcp.json"])["mcpServers"]["pulse"]
    assert server["args"][-3:] == ["mcp", "--project", "${workspaceFolder}"]


@pytest.mark.parametrize(("options", "exit_code"), [(["--dry-run", "--yes"], 0), ([], 4)])
def test_every_file_is_shown_and_none_is_changed_without_a_yes(pulse, home, options, exit_code):
    write(home, THEIRS)
    result = pulse("init", *options)
    assert (result.exit_code, contents(home)) == (exit_code, THEIRS)
    assert [name for name in (*THEIRS, ".codex/hooks.json") if str(home / name) not in result.stdout] == []


def test_other_settings_are_kept_a_second_run_changes_nothing_and_remove_restores_each_byte(pulse, home):
    write(home, THEIRS)
    pulse("init", "--yes")
    after = contents(home)
    assert set(json.loads(after[".claude.json"])["mcpServers"]) == {"db", "pulse"}
    assert len(json.loads(after[".claude/settings.json"])["hooks"]["UserPromptSubmit"]) == 2
    assert set(tomllib.loads(after[".codex/config.toml"])["mcp_servers"]) == {"db", "pulse"}
    assert (pulse("init", "--yes").stdout.count("already connected"), contents(home)) == (3, after)
    pulse("init", "--remove", "--yes")
    assert contents(home) == THEIRS


@pytest.mark.parametrize(
    "toml",
    [
        "",
        'model = "o3"\n[tui]\nbell = true\n',
        'mcp_servers = { db = { command = "db" } }\n',
        '[mcp_servers]\n[tui]\nbell = true\n[mcp_servers.db]\ncommand = "db"\n',
        '[mcp_servers.a]\ncommand = "a"\n[tui]\nbell = true\n[mcp_servers.b]\ncommand = "b"\n',
    ],
)
def test_each_way_of_writing_toml_keeps_its_meaning(pulse, home, toml):
    write(home, {".codex/config.toml": toml})
    pulse("init", "codex", "--yes")
    document, original = tomllib.loads(contents(home)[".codex/config.toml"]), tomllib.loads(toml)
    assert document["mcp_servers"].pop("pulse")["env"] == {"PULSE_HOME": os.environ["PULSE_HOME"]}
    assert document == {"mcp_servers": {}, **original}
    pulse("init", "codex", "--yes", "--remove")
    assert tomllib.loads(contents(home).get(".codex/config.toml", "")) == original


def test_a_moved_pulse_is_found_again_and_the_users_additions_stay(pulse, home):
    old = {"command": "/old/bin/pulse", "args": ["mcp", "--tools", "lint"], "env": {"A": "1"}}
    write(home, {".cursor/mcp.json": json.dumps({"mcpServers": {"pulse": old}})})
    pulse("init", "cursor", "--yes")
    new = json.loads(contents(home)[".cursor/mcp.json"])["mcpServers"]["pulse"]
    assert (os.path.exists(new["command"]), new["args"][-3:], new["env"]["A"]) == (True, old["args"], "1")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".claude/settings.json", "{ // mine\n}"),
        (".claude/settings.json", '{"hooks": ["date"]}'),
        (".claude.json", "[]"),
        (".claude.json", '{"mcpServers": {"pulse": {"command": "npx", "args": ["heart-rate"]}}}'),
        (".codex/config.toml", "model = "),
        (".codex/config.toml", 'mcp_servers.db.command = "db"\nmodel = "o3"\n'),
        (".codex/config.toml", "mcp_servers = 3"),
    ],
)
def test_a_file_that_cannot_be_edited_safely_stops_everything(pulse, home, name, text):
    write(home, {**THEIRS, name: text})
    result = pulse("init", "--yes")
    assert (result.exit_code, str(home / name) in result.stderr) == (2, True)
    assert contents(home) == {**THEIRS, name: text}


def test_a_file_that_changed_after_the_preview_is_not_overwritten(home):
    edits = connecting.plan(known_hosts()["claude-code"], remove=False)
    write(home, {".claude/settings.json": "{}"})
    with pytest.raises(Refused, match="changed after the preview"):
        connecting.apply(edits)
    assert contents(home) == {".claude/settings.json": "{}"}


def test_the_installed_hook_works_from_a_shell_with_a_bare_environment(pulse, project, home, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "work"))
    pulse("memory", "add", FP16)
    pulse("init", "claude-code", "--yes")
    assert set(contents(home)) == {"work/.claude.json", "work/settings.json"}
    command = json.loads(contents(home)["work/settings.json"])["hooks"]["UserPromptSubmit"][0]["hooks"][0]["command"]
    request = json.dumps({"prompt": "use fp16", "cwd": str(project.root)})
    environment = {"HOME": str(home), "PULSE_MEMORY_TIMEOUT": "60"}
    done = subprocess.run(
        command, shell=True, input=request, capture_output=True, text=True, env=environment, check=True
    )
    assert FP16 in done.stdout
