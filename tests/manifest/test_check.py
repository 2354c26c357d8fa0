import json
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pulse_agent.manifest import conformance

pytestmark = pytest.mark.usefixtures("project")
CASES = Path(__file__).parents[2] / "fixtures" / "manifests"
VERDICTS = [json.loads(line) for line in (CASES / "verdicts.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("expected", VERDICTS, ids=lambda row: row["file"])
def test_verdicts_are_the_reference_servers(pulse, expected):
    result = pulse("manifest", "check", CASES / expected["file"], "--json")
    report = json.loads(result.stdout)["conformance"]
    assert len(report["results"]) == 12
    assert {row["id"]: row["status"] for row in report["results"] if row["status"] != "pass"} == expected["not_passed"]
    assert (report["overall"], result.exit_code) == (expected["overall"], expected["overall"] == "fail")


def test_duplicate_and_missing_phases_are_warnings(pulse):
    report = json.loads(pulse("manifest", "check", CASES / "unnoticed_dangling_and_duplicate.json", "--json").stdout)
    assert report["schema_valid"]
    assert [warning.split(":")[0] for warning in report["warnings"]] == [
        "phases",
        "closure.from_phase",
        "connections[0].emit_phase",
    ]


@pytest.mark.parametrize(
    ("key", "value"),
    [("timeout_ms", True), ("timeout_ms", "5"), ("timeout_ms", -1), ("idempotent", 1), ("description", None)],
)
def test_nothing_is_coerced_and_the_error_names_the_key(loop, key, value):
    document = loop()
    document["phases"][1][key] = value
    assert conformance.check(document).results[0].rationale.startswith(f"phases[1].{key}: ")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_gives_the_same_report_however_it_is_saved(pulse, loop, encoding):
    Path("a.json").write_text(json.dumps(loop()))
    Path("é b.yml").write_bytes(yaml.safe_dump(loop()).replace("\n", "\r\n").encode(encoding))
    assert (
        pulse("manifest", "check", "é b.yml", "--json").stdout == pulse("manifest", "check", "a.json", "--json").stdout
    )


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: [", "neither JSON nor YAML"),
        ("[1]", "one object"),
        ("\0", "binary"),
        ("a: &a [*a]", "JSON cannot"),
        pytest.param("[" * 9999, "nested", id="deep"),
        pytest.param(BOMB, "aliases", id="aliases"),
    ],
)
def test_an_unreadable_document_is_bad_input(pulse, text, cause):
    Path("bad.yaml").write_text(text)
    result = pulse("manifest", "check", "bad.yaml")
    assert (result.exit_code, result.stderr.startswith("bad.yaml"), cause in result.stderr) == (2, True, True)


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["id", "kind", "inner_loops"]), inner),
    max_leaves=5,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(key=st.sampled_from(["phases", "nesting", "substrates", "invariants", "connections"]), value=ANYTHING)
def test_all_twelve_tests_run_on_a_document_of_any_shape(loop, key, value):
    assert len(conformance.check({**loop(), key: value}).results) == 12
