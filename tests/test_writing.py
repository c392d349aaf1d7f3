"""The one rule for writing, through every command that writes."""

import os
import shutil
import stat

import pytest
from PIL import Image

import neurodet
from neurodet.data.discover import open_dataset
from neurodet.errors import NeurodetError
from neurodet.files import atomic
from neurodet.showcase.demo import CHECKPOINT
from neurodet.showcase.scans import scan
from neurodet.training import folder
from tests.datasets import knives, labelled, write
from tests.test_training import SMALL
from tests.test_video import clip

COMMANDS = {
    "x.net": "export a/best.pt -o x.net",
    "x.pt": "convert a/best.pt --data DATA --epochs 0 -o x.pt",
    "x.html": "report NET --data DATA -o x.html",
    "x.mp4": "run NET in.mp4 --save x.mp4",
    "found/s.png": "run NET a/s.png --save found",
}


@pytest.fixture
def command(cli, demo_net, scans, tmp_path, monkeypatch):
    """Runs a line in a folder where `a` and `b` each hold a `best.pt` and an `s.png`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("neurodet.backends.lava.compat.installed", lambda module="": False)
    for seed, name in enumerate("ab"):
        (tmp_path / name).mkdir()
        shutil.copy(CHECKPOINT, f"{name}/best.pt")
        Image.fromarray(scan(seed)[0]).save(f"{name}/s.png")
    clip(tmp_path / "in.mp4", 3)
    names = {"NET": demo_net, "DATA": scans}
    return lambda line: cli(*(names.get(word, word) for word in line.split()))


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def assert_refused(command, line, path, cause="--force"):
    before = contents(path)
    code, out, errors = command(line)
    assert code == 1 and not out and cause in errors and contents(path) == before


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_replaces_its_own_output_and_nothing_else(name, command, tmp_path):
    (file := tmp_path / name).parent.mkdir(exist_ok=True)
    theirs = {".pt": CHECKPOINT, ".mp4": "in.mp4", ".png": "b/s.png"}
    shutil.copy(theirs.get(file.suffix, __file__), file)
    assert_refused(command, COMMANDS[name], tmp_path)
    assert command(f"{COMMANDS[name]} --force")[0] == 0
    file.chmod(0o400)
    before = file.stat().st_ino
    assert command(COMMANDS[name])[0] == 0
    assert file.stat().st_ino != before and stat.S_IMODE(file.stat().st_mode) == 0o400


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("export a/best.pt", "export b/best.pt"),
        ("run NET a --save found", "run NET b --save found"),
        ("report NET --data a", "report NET --data b"),
        ("report NET --data a -o out/report.html", "demo --out out"),
    ],
)
def test_a_name_that_the_command_chose_is_kept_for_its_source(first, second, command, tmp_path):
    assert command(first)[0] == command(first)[0] == 0
    assert_refused(command, second, tmp_path)
    assert command(f"{second} --force")[0] == command(second)[0] == 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("convert a/best.pt --data DATA -o b/../a/best.pt", "input too"),
        ("run NET a --save a", "input too"),
        ("run NET in.mp4 --save in.mp4", "input too"),
        ("train --data DATA --init a/best.pt --out a", "input too"),
        ("train --data DATA --init b/best.pt --teacher a/best.pt --out a", "input too"),
        ("export a/best.pt -o x.nir", "must end in .net"),
        ("export a/best.pt -o b/best.pt", "must end in .net"),
        ("convert a/best.pt --data DATA -o data.yaml", "must end in .pt"),
        ("report NET --data DATA -o b/best.pt", "must end in .html"),
        ("run NET in.mp4 --save x.gif", "must end in .mp4"),
    ],
)
def test_force_replaces_no_input_and_writes_under_no_false_name(line, cause, command, tmp_path):
    assert_refused(command, f"{line} --force", tmp_path, cause)


def test_a_file_names_no_path_of_its_maker(command, tmp_path):
    command(COMMANDS["x.net"])
    assert b"best.pt" not in (tmp_path / "x.net").read_bytes()


def test_pictures_saved_inside_their_source_are_not_read_again(command, tmp_path):
    for _ in range(2):
        assert command("run NET a --save a/found")[1].count("s.png") == 1


def test_a_name_as_long_as_can_be_is_saved(command, tmp_path):
    shutil.move("a/s.png", f"a/{'x' * 251}.png")
    assert command("run NET a --save found")[0] == 0
    assert Image.open(f"found/{'x' * 251}.png").size == (320, 320)


def test_a_link_is_written_through(command, tmp_path):
    (tmp_path / "x.net").symlink_to("b/real.net")
    assert command(COMMANDS["x.net"])[0] == command(COMMANDS["x.net"])[0] == 0
    assert (tmp_path / "x.net").is_symlink() and neurodet.load("b/real.net").levels == 4


def test_a_draft_of_a_private_file_is_private(tmp_path):
    (file := tmp_path / "a").touch(0o600)
    with atomic(file) as draft:
        assert not draft.stat().st_mode & 0o077


@pytest.mark.parametrize("name", ["x.net", "x.pt", "x.mp4", "found/s.png"])
def test_a_full_disk_leaves_the_previous_file(name, command, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    assert command(COMMANDS[name])[0] == 0
    before = contents(tmp_path)
    monkeypatch.setattr(os, "fsync", full)
    code, _, errors = command(COMMANDS[name])
    assert code == 1 and f"No space left on device: '{name}'" in errors
    assert contents(tmp_path) == before


def test_train_keeps_off_files_that_are_no_run(command, scans, tmp_path):
    line = "train --data DATA --model yolo-lite --width 0.25 --size 64 --epochs 1 --out a"
    assert_refused(command, line, tmp_path)
    assert_refused(command, f"{line} --resume", tmp_path)
    assert command(f"{line} --force")[0] == 0
    assert_refused(command, line, tmp_path, "--resume")
    assert {file.name for file in (tmp_path / "a").iterdir()} == {*folder.FILES, "s.png"}


def test_a_resumed_run_keeps_off_files_that_are_not_its_own(scans, tmp_path):
    best = neurodet.train(scans, tmp_path, epochs=1, **SMALL)
    shutil.copy(CHECKPOINT, best)
    with pytest.raises(NeurodetError, match="best.pt exists, and is not this run's"):
        neurodet.train(scans, tmp_path, epochs=2, resume=True, **SMALL)
    assert best.read_bytes() == CHECKPOINT.read_bytes()


def test_stages_can_be_repeated_but_not_resumed_from_other_weights(scans, tmp_path):
    for _ in range(2):
        first = neurodet.train(scans, tmp_path / "1", epochs=1, resume=True, **SMALL)
        neurodet.train(scans, tmp_path / "2", init=first, epochs=1, resume=True)
    with pytest.raises(NeurodetError, match="that run has init="):
        neurodet.train(scans, tmp_path / "2", init=CHECKPOINT, epochs=2, resume=True)


def test_outputs_inside_the_data_do_not_become_data(demo_net, tmp_path):
    write(tmp_path, {"classes.txt": "gun\nknife", **labelled("a", "b", "c")})
    neurodet.train(tmp_path, tmp_path / "run", epochs=1, **SMALL)
    list(neurodet.run(demo_net, tmp_path, save=tmp_path / "found"))
    assert knives(open_dataset(tmp_path)) == ["a", "b", "c"]


def test_two_runs_cannot_share_a_folder(scans, tmp_path):
    with folder.claimed(tmp_path, [], resume=False, force=False):
        for options in ({}, {"resume": True}, {"force": True}):
            with pytest.raises(NeurodetError, match="another run is training"):
                neurodet.train(scans, tmp_path, epochs=1, **SMALL, **options)
