import json

import ledger

GOOD, BAD = ledger.Test("tests", "TestLogin"), ledger.Test("tests", "TestMedia")
LEDGER = {GOOD: "pass", BAD: "fail", ledger.Test("tests", "TestMedia/sub"): "fail"}


def test_a_test_that_never_ended_has_failed(tmp_path):
    rows = [("TestLogin", "run"), ("TestMedia", "run"), ("TestLogin", "output"), ("TestLogin", "pass")]
    lines = [json.dumps({"Package": ledger.PREFIX + "tests", "Test": name, "Action": action}) for name, action in rows]
    (tmp_path / "run").write_bytes(("\ufeff" + "\r\n".join(lines) + "\r\n\r\n").encode())
    assert ledger.read_results(tmp_path / "run") == {GOOD: "pass", BAD: "fail"}


def test_the_blacklist_names_exactly_the_failures_with_reasons_and_never_grows():
    listed = {"tests:TestMedia": "needs a thing"}
    assert ledger.blacklist_problems(LEDGER, listed, [ledger.Past(listed | {"tests:Old": "fixed"}, {"tests"})]) == []
    assert ledger.blacklist_problems(LEDGER, {}, []) == ["tests:TestMedia fails, and is not on the blacklist"]
    assert "no reason" in ledger.blacklist_problems(LEDGER, {"tests:TestMedia": ""}, [])[0]
    assert "does not fail" in ledger.blacklist_problems(LEDGER, listed | {"tests:TestLogin": "why"}, [])[0]
    without, unrecorded = ledger.Past({}, {"tests"}), ledger.Past({}, {"tests/csapi"})
    assert ledger.blacklist_problems(LEDGER, listed, [unrecorded, without]) == ["the blacklist grew by tests:TestMedia"]
    assert ledger.blacklist_problems(LEDGER, listed, [unrecorded]) == []


def test_only_a_failure_of_what_the_ledger_passes_is_a_regression():
    run = {GOOD: "fail", BAD: "fail"}
    assert ledger.regressions(LEDGER, run) == ["regression: tests:TestLogin"]
    assert ledger.sort_mixed(LEDGER, run, {})["regressions"] == ["tests:TestLogin"]
    excused = ledger.sort_mixed(LEDGER, run, {"tests:TestLogin": "the peer's"})
    assert (excused["regressions"], excused["baseline gaps"]) == ([], ["tests:TestMedia"])


def test_the_report_counts_top_level_tests_by_area():
    assert {"| login | 1 | 0 | 0 |", "| media | 0 | 1 | 0 |"} <= set(ledger.report(LEDGER).splitlines())
