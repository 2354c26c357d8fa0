"""What the probe finds in scripts of different styles."""

import math
import sys

import pytest

from pulse_agent.runs.records import End, Hello, Loaded, Sample, Series, Source, Tensors
from tests.support.probing import record, watch, write_script


def test_each_assignment_is_reported_once_even_of_an_equal_number(tmp_path):
    recording = watch(
        tmp_path,
        """
        import numpy as np
        from waiting import seen
        val_loss = 0.75
        for step in range(1, 4):
            loss = np.float32(0.5)
            seen(f'"step",{step}')
        per_class_acc, batch = np.array([0.25, np.nan]), np.zeros((4, 3))
        """,
    ).succeeded()
    assert (recording.values("loss"), recording.values("val_loss")) == ([0.5] * 3, [0.75])
    assert recording.values("per_class_acc[0]") == [0.25]
    assert math.isnan(*recording.values("per_class_acc[1]"))
    batch = next(tensor for tensor in recording.of(Tensors)[-1].tensors if tensor.name == "batch")
    assert (batch.shape, batch.dtype, batch.device) == ((4, 3), "float64", "cpu")


def test_history_lists_arrive_whole_even_after_their_function_returns(tmp_path):
    recording = watch(
        tmp_path,
        """
        from waiting import seen
        def train():
            losses, history, log, pairs_loss = [], {"acc": []}, [{"step": 0, "loss": 9.0, "note": "x"}], []
            tokens, mark = list(range(100)), 1.5
            seen('"mark",1.5')
            for step in range(1, 1001):
                losses.append(1 / step), history["acc"].append(step / 1000), tokens.append(step)
                log.append({"step": step * 2, "loss": 1 / step}), pairs_loss.append((step, 0.5))
        train()
        """,
    ).succeeded()
    assert recording.series("losses") == [1 / step for step in range(1, 1001)]
    assert recording.series("history.acc")[-1] == 1.0
    assert [step for s in recording.of(Series) if s.name == "log.loss" for step in s.steps] == list(range(0, 2001, 2))
    assert len(recording.series("pairs_loss")) == 1000
    assert recording.series("tokens") == []
    assert recording.of(End)[0].step >= 1000


def test_lists_that_start_again_or_slide(tmp_path):
    recording = watch(
        tmp_path,
        """
        from waiting import seen
        losses, recent_acc, mark = [1.0, 2.0], [0.1, 0.2], 1.5
        seen('"mark",1.5')
        recent_acc[:] = [recent_acc[1], 0.3]
        losses.append(3.0)
        losses, mark = [4.0], 2.5
        seen('"mark",2.5')
        losses[:] = [5.0, 6.0]
        """,
    ).succeeded()
    assert recording.series("losses") == [1, 2, 3, 4, 5, 6]
    starts = {series.values[0]: series.start for series in recording.of(Series) if series.name == "losses"}
    assert starts == {1: 0, 3: 2, 4: 0, 5: 0}
    assert recording.series("recent_acc") == [0.1, 0.2, 0.3]


def test_histories_that_are_filled_in_place_give_only_their_filled_part(tmp_path):
    recording = watch(
        tmp_path,
        """
        import numpy as np
        from waiting import seen
        losses, val_losses, accs, errors = np.zeros(100), [None] * 10, np.full(5, np.nan), np.arange(20.0)
        mark = 1.5
        seen('"mark",1.5')
        losses[:2], val_losses[0], accs[0] = (4, 3), 5.0, 0.5
        errors += 1
        mark = 2.5
        seen('"mark",2.5')
        losses[2] = 2
        """,
    ).succeeded()
    found = [recording.series(name) for name in ("losses", "val_losses", "accs", "errors")]
    assert found == [[4, 3, 2], [5], [0.5], []]
    assert recording.values("accs[4]") == []


def test_loaded_files_and_a_change_of_folder(tmp_path):
    (tmp_path / "model.py").write_text("")
    (tmp_path / "unused.py").write_text("")
    recording = watch(tmp_path, "import json, os, model\nos.chdir('/')\nloss = 0.5\n").succeeded()
    files = {file for loaded in recording.of(Loaded) for file in loaded.files}
    assert files == {str(tmp_path.resolve() / name) for name in ("train.py", "model.py")}
    assert recording.values("loss") == [0.5]


def test_a_module_run_with_dash_m(tmp_path):
    write_script(tmp_path, "loss = 0.5")
    assert record(tmp_path, [sys.executable, "-m", "train"]).succeeded().values("loss") == [0.5]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_only_children_that_train_get_a_stream(tmp_path, method):
    recording = watch(
        tmp_path,
        f"""
        import multiprocessing, os, subprocess, sys, time
        from waiting import written
        def train():
            os.environ["RANK"] = "1"
            for step in range(100_000):
                loss = 1 / (step + 1)
                time.sleep(0.002)
                if written('"rank":1'): break
        if __name__ == "__main__":
            subprocess.run([sys.executable, "-c", "count = 3"])
            child = multiprocessing.get_context("{method}").Process(target=train)
            child.start(), child.join()
        """,
    ).succeeded()
    assert sorted((hello.rank, hello.nested) for hello in recording.of(Hello)) == [(0, False), (1, True)]
    assert recording.values("loss", rank=1)
    assert sorted(end.rank for end in recording.of(End)) == [0, 1]


def test_a_pytorch_run(tmp_path):
    """One script for several things, because importing PyTorch is slow."""
    recording = watch(
        tmp_path,
        """
        import sys, time, torch, weakref
        from waiting import seen, written
        class Slow(torch.utils.data.Dataset):
            def __len__(self): return 4
            def __getitem__(self, index):
                for step in range(20):
                    worker_loss = 1 / (step + 1)
                    time.sleep(0.002)
                return torch.ones(3)
        def main():
            model = torch.nn.Linear(3, 1)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
            x = torch.cat(list(torch.utils.data.DataLoader(Slow(), 2, num_workers=1)))
            kept_losses = []
            for _ in range(3):
                optimizer.zero_grad()
                loss = model(x).sum()
                loss.backward()
                optimizer.step()
                kept_losses.append(loss.detach())
            while not (written("grad_norm") and written('"step":3') and written("kept_losses")):
                model(torch.ones(50_000, 3))  # Gradients are taken only within PyTorch's own functions.
            references = [weakref.ref(item) for item in (x, loss, kept_losses[0])]
            sys._pulse_probe["tracker"].finish()
            print(loss.item())
            del x, loss, kept_losses
            print([reference() for reference in references])
        main()
        """,
    ).succeeded()
    last, alive = recording.output.splitlines()[-2:]
    assert alive == "[None, None, None]"
    assert recording.values("loss")[-1] == recording.series("kept_losses")[-1] == float(last)
    assert set(recording.values("lr")) == {0.01}
    assert (recording.values("grad_norm")[-1], recording.values("grad_norm_first")[-1]) == pytest.approx((8, 48**0.5))
    assert (recording.of(End)[0].step, recording.of(Sample)[-1].step_from) == (3, "weights")
    assert len(recording.of(Hello)) == 1
    assert recording.values("worker_loss") == []


def test_exact_records_every_backward_pass_and_stops_at_the_step(tmp_path):
    recording = watch(
        tmp_path,
        """
        import sys
        assert "torch" not in sys.modules
        import torch
        print(torch.initial_seed())
        weight = torch.ones((), requires_grad=True)
        for step in range(1, 1_000_000):
            errD = weight * (1000 if step == 77 else 1)
            errD.backward()
            (weight * 2).backward()
        """,
        exact=True,
        seed=11,
        max_steps=200,
    )
    assert recording.output.splitlines()[-1] == "KeyboardInterrupt"
    assert "11" in recording.output.splitlines()
    assert recording.series("errD") == [1000 if step == 77 else 1 for step in range(1, 201)]
    assert recording.series("loss") == [2] * 200
    assert {series.source for series in recording.of(Series)} == {Source.EXACT}
    assert [(end.reason, end.step) for end in recording.of(End)] == [("limit", 200)]


def test_two_ranks_under_torchrun_with_a_fault_in_one(tmp_path):
    script = write_script(
        tmp_path,
        """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        weight = torch.ones(4, requires_grad=True)
        for step in range(20):
            loss = (weight**2).sum() * (float("nan") if dist.get_rank() == 1 and step > 9 else 1)
            loss.backward()
            dist.barrier()
        dist.destroy_process_group()
        """,
    )
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    recording = record(tmp_path, [*launcher, "--nproc-per-node=2", script]).succeeded()
    assert sorted((hello.rank, hello.world_size) for hello in recording.of(Hello)) == [(0, 2), (1, 2)]
    assert set(recording.values("loss", rank=0)) == {4}
    assert math.isnan(recording.values("loss", rank=1)[-1])
