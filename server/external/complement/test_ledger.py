import json

import complement
import ledger
import sytest

SUITE = complement.SUITE
GOOD, BAD = ledger.Test("tests", "TestLogin"), ledger.Test("tests", "TestMedia")
LEDGER = {GOOD: "pass", BAD: "fail", ledger.Test("tests", "TestMedia/sub"): "fail"}


def test_a_test_that_never_ended_has_failed(tmp_path):
    rows = [("TestLogin", "run"), ("TestMedia", "run"), ("TestLogin", "output"), ("TestLogin", "pass")]
    lines = [
        json.dumps({"Package": complement.PREFIX + "tests", "Test": name, "Action": action}) for name, action in rows
    ]
    (tmp_path / "run").write_bytes(("\ufeff" + "\r\n".join(lines) + "\r\n\r\n").encode())
    assert complement.read_run(tmp_path / "run") == {GOOD: "pass", BAD: "fail"}


def test_the_blacklist_names_exactly_the_failures_with_reasons_and_never_grows():
    listed = {"tests:TestMedia": "needs a thing"}
    assert (
        ledger.blacklist_problems(SUITE, LEDGER, listed, [ledger.Past(listed | {"tests:Old": "fixed"}, {"tests"})])
        == []
    )
    assert ledger.blacklist_problems(SUITE, LEDGER, {}, []) == ["tests:TestMedia fails, and is not on the blacklist"]
    assert "no reason" in ledger.blacklist_problems(SUITE, LEDGER, {"tests:TestMedia": ""}, [])[0]
    assert "does not fail" in ledger.blacklist_problems(SUITE, LEDGER, listed | {"tests:TestLogin": "why"}, [])[0]
    without, unrecorded = ledger.Past({}, {"tests"}), ledger.Past({}, {"tests/csapi"})
    assert ledger.blacklist_problems(SUITE, LEDGER, listed, [unrecorded, without]) == [
        "the blacklist grew by tests:TestMedia"
    ]
    assert ledger.blacklist_problems(SUITE, LEDGER, listed, [unrecorded]) == []


def test_only_a_failure_of_what_the_ledger_passes_is_a_regression():
    run = {GOOD: "fail", BAD: "fail"}
    assert ledger.regressions(LEDGER, run) == ["regression: tests:TestLogin"]
    assert ledger.sort_mixed(LEDGER, run, {})["regressions"] == ["tests:TestLogin"]
    excused = ledger.sort_mixed(LEDGER, run, {"tests:TestLogin": "the peer's"})
    assert (excused["regressions"], excused["baseline gaps"]) == ([], ["tests:TestMedia"])


def test_the_report_counts_top_level_tests_by_area():
    assert {"| login | 1 | 0 | 0 |", "| media | 0 | 1 | 0 |"} <= set(ledger.report(SUITE, LEDGER).splitlines())


def test_a_sytest_passes_only_if_it_says_so(tmp_path):
    lines = [
        "tests/61push/01.pl:",
        "    Test 1 GET /pushers... OK",
        "    Test 2 Warns... WARN: not OK",
        "OK",
        "    Test 3 Twice... FAIL",
        "    Test 4 Twice... OK",
        "tests/51media/01.pl:",
        "    Test 5 Builds on a failure... SKIP",
        "    Test 6 Never ends... ",
    ]
    (tmp_path / "run").write_text("\n".join(lines))
    run = sytest.read_run(tmp_path / "run")
    assert [(test.name, action) for test, action in run.items()] == [
        ("GET /pushers", "pass"),
        ("Warns", "pass"),
        ("Twice", "fail"),
        ("Twice (2)", "pass"),
        ("Builds on a failure", "fail"),
        ("Never ends", "fail"),
    ]
    rows = ledger.report(sytest.SUITE, run).splitlines()[2:]
    assert rows == ["| media | 0 | 2 | 0 |", "| push | 3 | 1 | 0 |", "| **all** | 3 | 3 | 0 |"]


def test_a_slash_in_the_name_of_a_sytest_does_not_excuse_it():
    run = {ledger.Test("tests/a.pl", "GET /sync"): "fail"}
    assert ledger.blacklist_problems(sytest.SUITE, run, {}, []) == [
        "tests/a.pl:GET /sync fails, and is not on the blacklist"
    ]
