import signal
from contextlib import closing

import pytest

from pytest_walshadow.errors import SetupError
from pytest_walshadow.subjects.protocol import ProtocolError, SubjectBroken, SubjectError
from pytest_walshadow.subjects.subject import Subject
from tests.conform.conftest import ids, scripted
from tests.conform.writers import B, Q, Writer, escaping
from tests.support import eventually, finish, is_alive


def write(value):
    return {"op": "write", "version": 18, "settings": {"a.b": value}}


def error_of(subject, value):
    with pytest.raises(ProtocolError) as raised:
        subject.ask(write(value))
    return raised.value


@pytest.mark.parametrize(
    ("deed", "kind", "words"),
    [
        ("crash", "crash", "exited with status 1"),
        ("kill", "crash", "killed by signal 9"),
        ("close", "crash", "closed its stdout"),
        ("hang", "hang", "no answer within 2 s"),
        ("flood", "flood", "without ending the line"),
        ("flood-lines", "flood", "kept writing"),
        ("flood-stderr", "flood", "flooded stderr"),
        ("prose", "bad-reply", "replied thinking"),
        ("list", "bad-reply", "replied []"),
        ("shape", "bad-reply", '{"conf": "text"}'),
        ("latin-1", "bad-reply", "replied"),
        ("surrogate", "bad-reply", "replied"),
        ("twice", "bad-reply", "one line a request"),
    ],
)
def test_it_is_reported_as_what_it_is_and_restarted(deed, kind, words):
    with closing(Subject.start(scripted(f"@={deed}"), timeout=2)) as subject:
        error = error_of(subject, "@")
        assert error.kind == kind
        assert words in str(error)
        assert subject.ask(write("x")) == {"conf": "a.b = 'x'\n"}


def test_only_the_tail_of_stderr_is_kept():
    with closing(Subject.start(scripted("write=crash"))) as subject:
        stderr = error_of(subject, "x").stderr
    assert "last words" in stderr
    assert "first words" not in stderr


def test_much_logging_is_no_fault():
    with closing(Subject.start(scripted("write=chatter"))) as subject:
        assert subject.ask(write("x" * 200_000))["conf"].count("x") == 200_000


def test_a_subject_that_stops_reading_cannot_block_a_long_request():
    with closing(Subject.start(scripted("after=hang"), timeout=1)) as subject:
        assert error_of(subject, "x" * 1_000_000).kind == "hang"


@pytest.mark.parametrize(
    ("spec", "kind", "words"),
    [
        ("./no-such-program", SetupError, "No such file"),
        ("'unclosed", SetupError, "cannot split"),
        (" ", SetupError, "is empty"),
        ("no_such_module:tool", SetupError, "No module named 'no_such_module'"),
        (scripted("hello=crash"), SetupError, r"last words password=\*"),
        (scripted("hello=prose"), SubjectError, "did not answer hello"),
        (scripted("hello=bad-rules"), SubjectError, '"owned" in "rules", which must be like'),
        (scripted("hello=no-roles"), SubjectError, "none of the roles"),
    ],
    ids=range(8),
)
def test_a_subject_that_cannot_start_is_one_error(spec, kind, words):
    with pytest.raises(kind, match=words):
        Subject.start(spec)


def test_a_python_object_has_the_same_protection(tmp_path, monkeypatch):
    (tmp_path / "tool.py").write_text(
        "class Tool:\n"
        "    def write(self, settings, *, version):\n"
        "        print('debugging')\n"
        "        while settings['a.b'] == 'spin': pass\n"
        "        return str(1 // len(settings['a.b']))\n"
    )
    monkeypatch.chdir(tmp_path)
    with closing(Subject.start("tool:Tool", timeout=2)) as subject:
        assert (subject.name, subject.roles) == ("Tool", ("write",))
        assert "ZeroDivisionError" in error_of(subject, "").stderr
        assert error_of(subject, "spin").kind == "hang"
        assert subject.ask(write("x")) == {"conf": "1"}


@pytest.mark.parametrize(
    ("deeds", "words"),
    [
        (["marked-write=hang"], "(?s)timed out.*asked what it had answered before, it timed out"),
        (["marked-write=crash"], r"(?s)answered before, it exited with status 1.*password=\*"),
        (["@=kill", "marked-hello=crash"], "(?s)signal 9.*greeted, it exited with status 1"),
    ],
    ids=["hangs", "crashes", "cannot start"],
)
def test_a_breakdown_is_told_from_a_bad_input(deeds, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(Subject.start(scripted("@=mark", *deeds), timeout=2)) as subject:
        assert "conf" in subject.ask(write("x"))
        with pytest.raises(SubjectBroken, match=words):
            subject.ask(write("@"))
        (tmp_path / "mark").unlink()
        with pytest.raises(SubjectBroken, match=words):  # it is not asked again
            subject.ask(write("x"))


def test_an_exception_that_a_new_process_repeats_costs_no_more_restarts(tmp_path, monkeypatch):
    (tmp_path / "tool.py").write_text(
        "import os\n"
        "class Tool:\n"
        "    def write(self, settings, *, version):\n"
        "        return str(os.getpid() // len(settings['a.b']))\n"
    )
    monkeypatch.chdir(tmp_path)
    with closing(Subject.start("tool:Tool")) as subject:
        pids = []
        for _ in range(5):
            pids.append(subject.ask(write("x"))["conf"])
            assert str(error_of(subject, "")) == "raised ZeroDivisionError at tool.py:4"
    assert len(set(pids)) == 3


def test_a_subject_that_only_ever_hangs_is_broken():
    with closing(Subject.start(scripted("write=hang"))) as subject:
        for error in (ProtocolError, ProtocolError, SubjectBroken):
            with pytest.raises(error, match="timed out"):
                subject.ask(write("x"), timeout=0.1)


def test_a_reader_is_tried_again_on_the_file_as_it_was(tmp_path, monkeypatch):
    (tmp_path / "tool.py").write_text(
        "import os\n"
        "class Tool:\n"
        "    def read(self, path, *, version):\n"
        "        assert 'bad' not in path.read_text() and not os.path.exists('mark')\n"
        "        return {}\n"
    )
    monkeypatch.chdir(tmp_path)
    conf = tmp_path / "postgresql.conf"
    with closing(Subject.start("tool:Tool")) as subject:
        conf.write_text("a.b = good")
        assert subject.read(conf, version=18) == {}
        conf.write_text("a.b = bad")
        with pytest.raises(ProtocolError, match="AssertionError"):
            subject.read(conf, version=18)
        (tmp_path / "mark").touch()
        with pytest.raises(SubjectBroken):
            subject.read(conf, version=18)


def test_the_search_goes_on_past_crashes_and_hangs(examine):
    subject = Subject.start(scripted("%=crash", "x;x=hang", "hello=raw-newline"), timeout=2)
    run = examine(subject, "write", "built-in string")
    assert ids(run) == {"write/crash/percent", "write/hang/semicolon", "write/no-start/newline"}
    assert run.is_conclusive


def test_a_crash_that_no_input_explains_is_one_finding(examine):
    run = examine(
        Subject.start(scripted("70=crash", "hello=raw-newline")), "write", "built-in string"
    )
    assert ids(run) == {"write/crash/unrepeatable", "write/no-start/newline"}


def test_hanging_on_everything_ends_the_search_at_once(examine):
    run = examine(Subject.start(scripted("write=hang"), timeout=1), "write")
    assert ids(run) == {"write/hang/any"}
    assert run.asked == 1
    assert not run.is_conclusive


def test_a_conf_that_would_stall_the_server_is_a_flood(examine):
    assert ids(examine(Writer(finish=lambda text: text * 100_000), "write")) == {"write/flood/any"}


def test_endless_crashes_end_the_search(examine):
    run = examine(Subject.in_process(EveryOtherTime(**escaping(B, Q).steps)), "write")
    assert "crashes, 200 times" in run.stopped
    assert ids(run) == {"write/crash/unrepeatable", "write/no-start/newline"}


class EveryOtherTime(Writer):
    is_tired = False

    def write(self, settings, *, version):
        self.is_tired = not self.is_tired
        assert not self.is_tired
        return super().write(settings, version=version)


def pids_in(directory):
    path = directory / "pids"
    return list(map(int, path.read_text().split())) if path.exists() else []


def test_its_children_end_with_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(Subject.start(scripted("hello=child", "write=crash"))) as subject:
        assert error_of(subject, "x").kind == "crash"  # though the child holds its pipes
    assert len(pids_in(tmp_path)) == 4  # it was started again
    eventually(lambda: not any(map(is_alive, pids_in(tmp_path))))


def test_a_child_that_left_the_group_ends_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Subject.start(scripted("hello=detached-child")).close()
    assert len(pids_in(tmp_path)) == 2
    eventually(lambda: not any(map(is_alive, pids_in(tmp_path))))


def test_a_daemon_that_it_forked_away_ends_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(Subject.start(scripted("hello=child"))) as bystander:
        others = pids_in(tmp_path)
        Subject.start(scripted("hello=daemon")).close()
        [daemon] = pids_in(tmp_path)
        eventually(lambda: not is_alive(daemon))
        assert list(map(is_alive, others)) == [True, True]
        assert bystander.write({}, version=18) == ""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_an_interrupted_run(project, oracle, number):
    main = (
        "import signal, sys; from pytest_walshadow.cli import main; "
        "signal.signal(signal.SIGINT, signal.default_int_handler); sys.exit(main())"
    )
    subject = scripted("write=child", "write=hang")
    run = project.start("-c", main, "conform", "--subject", subject, "--pg", oracle.version)
    eventually(lambda: pids_in(project.path), timeout=60)
    run.send_signal(number)
    assert "Traceback" not in finish(run).stdout.str()
    eventually(lambda: not any(map(is_alive, pids_in(project.path))))
    eventually(lambda: not list(project.tmp.iterdir()))
