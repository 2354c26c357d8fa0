import pytest

from pulse_agent.runs.bundle import bundle_source


def test_export_replaces_only_an_earlier_export(project, pulse):
    assert [pulse("probe", "export").exit_code for _ in range(2)] == [0, 0]
    assert (project.root / "pulse_probe.py").read_text() == bundle_source() == pulse("probe", "export", "-").stdout
    (project.root / "train.py").write_text("mine")
    refused = pulse("probe", "export", "train.py")
    assert (refused.exit_code, (project.root / "train.py").read_text()) == (2, "mine")
    assert "--force" in refused.stderr
    assert pulse("probe", "export", "train.py", "--force").exit_code == 0


@pytest.mark.parametrize(("file", "said"), [("my-probe.py", "could not import"), ("no/probe.py", "no such folder")])
def test_export_to_a_useless_place_is_refused(project, pulse, file, said):
    result = pulse("probe", "export", file)
    assert result.exit_code == 2
    assert said in result.stderr
