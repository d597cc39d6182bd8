"""`simulate` and `validate` take the old forms as they are."""

from pathlib import Path

from tests.support.convert.old_manifests import ONE_GPU, RETIRED, claim, stream, with_parameters


def test_simulate_runs_them_with_a_note(gpudra):
    result = gpudra("simulate", "--node=t4:2", RETIRED, "-o", "json")
    assert (result.status, [pod["phase"] for pod in result.json["pods"]]) == (0, ["Running"])
    assert f"{RETIRED}, line 7: 3 objects are in a form that no current cluster takes" in result.err
    assert "`gpudra convert`" in result.err


def test_the_immediate_claim_holds_its_gpu_with_no_pod(gpudra):
    result = gpudra("simulate", "--node=t4", RETIRED, "-o", "json")
    (pod,) = result.json["pods"]
    assert (result.status, pod["phase"]) == (1, "Pending")
    assert "research/kept" in result.out


def test_simulate_refuses_what_cannot_be_translated(gpudra):
    Path("old.yaml").write_text(stream(with_parameters(selector={"migEnabled": True})))
    assert "NotConverted: old.yaml, line 4" in gpudra("simulate", "--node=t4", "old.yaml").refusal()


def findings(gpudra, *files):
    for number, documents in enumerate(files):
        Path(f"{number}.yaml").write_text(stream(documents))
    result = gpudra("validate", ".", "-o", "json")
    return result.status, [
        [(f["severity"], f["code"]) for f in file["findings"]] for file in result.json["files"]
    ]


def test_validate_notes_them_and_finds_parameters_in_another_file(gpudra):
    old_claim, parameters = with_parameters(count=2)
    assert findings(gpudra, [old_claim], [parameters]) == (0, [[("warning", "OldManifest")]] * 2)


def test_validate_names_what_cannot_be_translated_once(gpudra):
    assert findings(gpudra, with_parameters(count=0)) == (1, [[("error", "NotConverted")]])


def test_validate_checks_what_they_become(gpudra):
    devices = {"requests": [ONE_GPU | {"selectors": [{"cel": {"expression": "device."}}]}]}
    status, (found,) = findings(gpudra, [claim("v1alpha3", devices=devices)])
    assert (status, sorted(found)) == (1, [("error", "BadManifest"), ("warning", "OldManifest")])


def test_a_beta_needs_no_note(gpudra):
    assert findings(gpudra, [claim("v1beta1", devices={"requests": [ONE_GPU]})]) == (0, [[]])


def test_a_current_manifest_that_is_wrong_is_not_called_old(gpudra):
    assert findings(gpudra, [claim("v1", devices={"config": "none"})]) == (1, [[("error", "BadManifest")]])
