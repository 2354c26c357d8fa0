"""A watched script behaves as it does alone, on every Python that the probe supports."""

import subprocess
import sys

import pytest

from pulse_agent.runs.records import Crash, End, Hello
from tests.support.probing import find_interpreter, record, watch, write_script


@pytest.fixture(params=["3.9", "3.10", "3.11", "3.12", "3.13"])
def python(request):
    own = f"{sys.version_info.major}.{sys.version_info.minor}"
    return sys.executable if request.param == own else find_interpreter(request.param)


def test_variables_are_read_and_a_deleted_one_is_freed(tmp_path, python):
    recording = watch(
        tmp_path,
        """
        import argparse, sys, weakref
        from waiting import seen
        class Big: pass
        class Trainer:
            def fit(self):
                settings = vars(argparse.Namespace())
                self.best, loss = 0.75, 0.25
                seen('"loss",0.25')
        top = 0.5
        def main():
            big = Big()
            reference = weakref.ref(big)
            mark = 1.5
            seen('"mark",1.5')
            sys._pulse_probe["tracker"].finish()  # No later look can refresh a stale copy.
            del big
            print("freed", reference() is None)
        Trainer().fit()
        main()
        """,
        python,
    ).succeeded()
    assert recording.output == "freed True\n"
    assert (recording.values("top"), recording.values("best"), recording.values("loss")[0]) == ([0.5], [0.75], 0.25)


def test_a_profiler_or_tracer_keeps_its_variables(tmp_path, python):
    recording = watch(
        tmp_path,
        """
        import sys, time
        from waiting import seen
        def hook(frame, event, argument):
            global beat
            if frame.f_code.co_name == "train" and event in ("line", "c_call"):
                frame.f_locals
                beat += 0.5
                time.sleep(0.03)  # The probe looks while the frame waits to have its locals written back.
            return hook
        def train():
            loss = 2.0
            return abs(loss) + abs(loss)
        beat = 0.0
        for install in (sys.setprofile, sys.settrace):
            install(hook)
            totals = {train() for _ in range(3)}
            install(None)
            print(totals)
        """,
        python,
    ).succeeded()
    assert recording.output == "{4.0}\n{4.0}\n"
    assert len(recording.values("beat")) > 1


def test_training_on_another_thread_is_read_and_its_tracer_respected(tmp_path, python):
    recording = watch(
        tmp_path,
        """
        import sys, threading
        from waiting import seen
        def hook(frame, event, argument):
            global mark
            if event == "c_call":
                frame.f_locals
                mark = 2.5
                seen('"mark",2.5')
        def train():
            loss = 0.25
            seen('"loss",0.25')
            sys.setprofile(hook)
            print(loss)
            sys.setprofile(None)
            print(loss)
        def prefetch():
            batch = 0.125
            threading.Event().wait()
        threading.Thread(target=prefetch, daemon=True).start()
        trainer = threading.Thread(target=train)
        trainer.start()
        trainer.join()
        """,
        python,
    ).succeeded()
    assert (recording.output, recording.values("loss")) == ("0.25\n0.25\n", [0.25])


def test_a_function_that_keeps_its_locals_is_left_alone(tmp_path, python):
    recording = watch(
        tmp_path,
        """
        from waiting import seen
        def first(rate=0.1):
            global mark
            config = locals()
            later = mark = 1.5
            seen('"mark",1.5')
            print(sorted(config))
        def second(rate=0.1):
            global mark
            config = vars()
            later = mark = 2.5
            seen('"mark",2.5')
            print(sorted(config))
        first(), second()
        """,
        python,
    ).succeeded()
    assert recording.output == "['rate']\n['rate']\n"


def test_a_script_under_pdb(tmp_path, python):
    script = write_script(
        tmp_path,
        """
        from waiting import seen
        def train():
            global mark
            loss = mark = 0.5
            breakpoint()
            print("loss is", loss)
        train()
        """,
    )
    # The second wait is for a look that begins after the assignment, which is what could undo it.
    keys = [
        "!seen('\"mark\",0.5')",
        "!loss = 0.25",
        "!globals().update(mark=0.75)",
        "!seen('\"mark\",0.75')",
        "continue",
    ]
    (tmp_path / "keys").write_text("\n".join([*keys, ""]))
    recording = record(tmp_path, ["sh", "-c", f'exec "{python}" {script} < keys']).succeeded()
    assert "loss is 0.25" in recording.output
    assert "***" not in recording.output


@pytest.mark.parametrize("profiler", ["cProfile", "profile"])
def test_a_script_under_a_profiler_module(tmp_path, profiler):
    script = write_script(tmp_path, "from waiting import seen\nloss = 0.5\nseen('\"loss\",0.5')\n")
    recording = record(tmp_path, [sys.executable, "-m", profiler, "-o", "out.prof", script]).succeeded()
    assert recording.values("loss") == [0.5]


def test_the_script_sees_what_it_would_alone(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("MINE = True\n")
    script = write_script(
        tmp_path,
        """
        import signal, sitecustomize, sys, threading
        print(sys.argv, __name__, __file__, sys.path, sorted(globals()), sitecustomize.MINE)
        print(sys.gettrace(), sys.getprofile(), sys.excepthook is sys.__excepthook__, threading.active_count())
        print(len(sys.meta_path), signal.getsignal(signal.SIGTERM), [name for name in sys.modules if "numpy" in name])
        def fail(): raise KeyError("k")
        fail()
        """,
    )
    command, env = [sys.executable, script, "-x", "a b"], {"PYTHONPATH": str(tmp_path / "site")}
    alone = subprocess.run(
        command, cwd=tmp_path, env={**env, "PYTHONUNBUFFERED": "1"}, text=True, stdout=-1, stderr=subprocess.STDOUT
    )
    recording = record(tmp_path, command, env=env)
    assert (recording.exit_code, recording.output) == (1, alone.stdout)


def test_no_code_of_the_user_is_run(tmp_path):
    recording = watch(
        tmp_path,
        """
        import numpy as np
        from waiting import seen
        def trap(*arguments): print("ran user code")
        class Meta(type):
            __getattr__ = __eq__ = __hash__ = trap
        class Lazy(metaclass=Meta):
            loss = property(trap)
            __dict__ = property(trap)
            __getattribute__ = __bool__ = __len__ = __float__ = __eq__ = __iter__ = __repr__ = trap
        class Array(np.ndarray):
            size = shape = property(trap)
        class Number(float):
            __float__ = trap
        class Slotted:
            __slots__ = ("acc", "unset")
        lazy, loss, val_loss, slotted = Lazy(), np.zeros(1).view(Array), Number(1), Slotted()
        losses, history, metrics = [1.0, Lazy(), Number(2)], [{"loss": Lazy()}], {"loss": Lazy()}
        slotted.acc = 0.5
        seen('"slotted.acc",0.5')
        """,
    ).succeeded()
    assert recording.output == ""


def test_a_fault_in_the_probe_never_reaches_the_run(tmp_path):
    recording = watch(
        tmp_path,
        """
        import _pulse_probe
        from waiting import seen
        _pulse_probe.Histories.fresh = lambda *arguments: 1 / 0
        loss = 0.5
        seen('"loss",0.5')
        """,
    )
    assert (recording.exit_code, recording.output) == (0, "")
    assert "ZeroDivisionError" in recording.of(End)[0].faults[0]


def test_a_crash_is_recorded_with_the_variables_of_its_frames(tmp_path, python):
    recording = watch(tmp_path, "def train():\n    loss = 7.5\n    raise ValueError('bad')\ntrain()\n", python)
    [crash] = recording.of(Crash)
    assert (crash.exception, crash.message, crash.place.line, crash.place.function) == ("ValueError", "bad", 3, "train")
    assert (recording.values("loss"), recording.of(End)[0].reason, recording.run.status) == ([7.5], "crash", "failed")


def test_a_script_that_does_not_parse_is_a_crash(tmp_path):
    assert [crash.exception for crash in watch(tmp_path, "def (:\n").of(Crash)] == ["SyntaxError"]


def test_a_python_too_old_for_the_probe_just_runs(tmp_path):
    recording = watch(tmp_path, "print('fine')", find_interpreter("3.8")).succeeded()
    assert (recording.output, recording.of(Hello)) == ("fine\n", [])


EAGER = """
import sys, time, _pulse_probe
_pulse_probe.pause_between_looks = lambda *arguments: 0.0002
_pulse_probe._PERIODS["gradient"], _pulse_probe._GRADIENT_SHARE = 0, 1e9
"""


@pytest.mark.slow
def test_gradients_are_not_read_while_they_are_freed(tmp_path):
    """Read at just any moment, they corrupt the heap within a few dozen steps of this."""
    source = """
import torch
model = torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(4)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(10_000):
    optimizer.zero_grad()
    loss = model(torch.ones(8, 16)).pow(2).mean()
    loss.backward()
    optimizer.step()
"""
    assert len(watch(tmp_path, EAGER + source).succeeded().values("grad_norm")) > 10


@pytest.mark.slow
def test_frames_are_read_safely_while_they_come_and_go(tmp_path, python):
    source = """
class Yielding:
    def __del__(self): time.sleep(0)
def batches():
    for index in range(3):
        item = Yielding()
        yield index
def train_step(step):
    first, cycle, loss = Yielding(), [Yielding()], 1 / step
    cycle.append(cycle)
    return sum(batches()) + loss
assert all(train_step(step) == 3 + 1 / step for step in range(1, 5000))
"""
    assert watch(tmp_path, EAGER + source, python).succeeded().values("loss")


def test_a_disk_that_hangs_holds_up_neither_the_run_nor_its_exit(tmp_path):
    source = """
    import threading, _pulse_probe
    stuck = threading.Event()
    _pulse_probe._EXIT_PATIENCE = 0.1
    _pulse_probe.StreamWriter.flush = lambda self: (stuck.set(), threading.Event().wait())
    stuck.wait()
    for step in range(1000):
        _pulse_probe.log(step, loss=1.0)
    print("done")
    """
    assert watch(tmp_path, source).succeeded().output == "done\n"
