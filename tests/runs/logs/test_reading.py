import shutil

import pytest

from pulse_agent.errors import BadInput
from pulse_agent.runs.logs.reading import MetricLog, Rewritten

PLAIN = "step,loss\n1,0.5\n2,0.25\n"
SAVED_AS = {
    "plain.csv": PLAIN.encode(),
    "windows.csv": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode.txt": PLAIN.replace(",", "\t").encode("utf-16"),
    "european.csv": b"sep=;\nstep;loss\n1;0,5\n2;0,25",
    "titled.csv": "Café run, 2nd try\n\nstep, loss\n1, 0.5\n,\n2, 0.25\nTotal,0.75\n".encode("cp1252"),
    "appended.csv": b"step,loss\n1,0.5\nstep,loss\n2,0.25\n",
    "pandas.csv": b",loss\n1,0.5\n2,0.25\n",
    "newest-first.csv": b"step,loss\n2,0.25\n1,0.5\n",
    "long.csv": b"step,metric,value\n1,loss,0.5\n2,loss,0.25\n",
    "run-a-tag-loss.csv": b"Wall time,Step,Value\n1700000000.5,1,0.5\n1700000001.5,2,0.25\n",
    "wandb.csv": b'"Step","brave-sun-1 - loss","brave-sun-1 - loss__MIN"\n"1","0.5","0.5"\n"2","0.25","0.25"\n',
    "tensors.csv": b'step,loss\n1,"tensor(0.5000, grad_fn=<X>)"\n2,tensor(0.2500)\n',
    "spaces.dat": b"# step loss\n1   0.5\n2   0.25\n",
    "lines.jsonl": b'{"step": 1, "loss": 0.5}\n\n{"step": 2, "metrics": {"loss": "0.25"}, "acc": null}\n{"st',
    "python.jsonl": b"{'step': 1, 'loss': 0.5}\n{'step': 2, 'loss': 0.25}\n",
    "trainer_state.json": b'{\n "log_history": [\n{"step": 1, "loss": 0.5},\n{"step": 2, "loss": 0.25}]}',
    "columns.json": b'{"step": [1, 2], "loss": [0.5, 0.25]}',
    "slurm-12.out": b"Loading data\nstep 1 loss 0.5\nstep 2 loss 0.25\n",
}


def points(log, final=True):
    return [(row.step, row.values) for row in log.read(final)]


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED_AS[name])
    assert points(MetricLog(tmp_path / name)) == [(1, {"loss": 0.5}), (2, {"loss": 0.25})]


def test_empty_cells_are_gaps_and_a_split_column_names_the_metric(tmp_path):
    (tmp_path / "m.csv").write_text("step,split,loss,acc\n1,train,0.5,\n1,val,0.75,0.5\n")
    assert points(MetricLog(tmp_path / "m.csv")) == [(1, {"train_loss": 0.5}), (1, {"val_loss": 0.75, "val_acc": 0.5})]


def test_a_cell_that_cannot_be_read_is_counted(tmp_path):
    (tmp_path / "m.csv").write_text("step,loss,note\n1,0.5,try 2\n2,about 0.4,\n3,0.25,\n")
    log = MetricLog(tmp_path / "m.csv")
    assert (len(points(log)), log.damaged) == (2, 1)


def test_mixed_decimal_marks_are_refused_with_their_line(tmp_path):
    (tmp_path / "m.csv").write_text('step,loss\n1,0.5\n2,0.4\n3,"0,25"\n')
    with pytest.raises(BadInput, match=r"m\.csv:4: loss is '0,25'"):
        points(MetricLog(tmp_path / "m.csv"))


def test_a_growing_log_is_read_once_and_only_in_whole_lines(tmp_path):
    path = tmp_path / "m.csv"
    path.write_text("step,loss\n")
    log, read = MetricLog(path), []
    for added in ("", "1,0.5\n2,0.2", "5\n"):
        with path.open("a") as file:
            file.write(added)
        read.append(points(log, final=False))
    assert read == [[], [(1, {"loss": 0.5})], [(2, {"loss": 0.25})]]
    path.write_text("step,loss,val_loss\n1,0.5,\n2,0.25,\n")
    with pytest.raises(Rewritten):
        points(log)


@pytest.mark.parametrize(("writer", "names"), [("pytorch", ["loss"]), ("keras", ["train/loss", "validation/loss"])])
def test_tensorboard_files_give_their_scalars(fixtures, writer, names):
    read = points(MetricLog(fixtures / "logs" / writer))
    for name in names:
        assert [(step, values[name]) for step, values in read if name in values] == [(1, 0.5), (2, 0.25), (3, 0.125)]


def test_a_torn_tensorboard_record_waits_for_its_end(fixtures, tmp_path):
    (file,) = shutil.copytree(fixtures / "logs" / "pytorch", tmp_path / "tb").iterdir()
    whole = file.read_bytes()
    file.write_bytes(whole[:-5])
    log = MetricLog(file)
    assert len(points(log)) == 2
    file.write_bytes(whole)
    assert points(log) == [(3, {"loss": 0.125})]
