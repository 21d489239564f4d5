import contextlib
import errno
import os
import resource
import shutil
import sqlite3

import numpy as np
import pytest
import tifffile
from PIL import Image

import bpnp_cuda as bpnp
from bpnp_cuda.batch import deblur_files
from bpnp_cuda.batch.record import Record
from bpnp_cuda.batch.solver import Solver
from bpnp_cuda.denoisers.model_file import SHIPPED

PSF = "gaussian:0.8"


def times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.iterdir() if path.is_file()}


def test_a_resume_touches_nothing_and_fills_gaps(folder, out):
    deblur_files(folder, PSF, out)
    before = times(out)
    assert deblur_files(folder, PSF, out).up_to_date == 4 and times(out) == before
    (out / "b.png").unlink()
    assert deblur_files(folder, PSF, out).written == 1


@pytest.mark.parametrize(
    "change",
    [{"psf": "box:3"}, {"noise": 3}, {"boundary": "circular"}, {"dtype": "uint16"}, {"method": bpnp.methods.Fast(3)}],
)
def test_other_settings_redo_the_work(folder, out, pictures, change):
    deblur_files(folder / "a.png", PSF, out)
    before = pictures(out)
    assert deblur_files(folder / "a.png", output=out, **{"psf": PSF} | change).written == 1
    assert pictures(out) != before


def test_a_model_counts_by_its_content_and_a_function_never_passes_for_the_same(folder, out, tmp_path):
    model = shutil.copy(SHIPPED[1], tmp_path / "model")
    assert [deblur_files(folder / "a.png", PSF, out, model=model).written for _ in range(2)] == [1, 0]
    model.write_bytes(model.read_bytes()[:-2] + b"\0\0")
    assert deblur_files(folder / "a.png", PSF, out, model=model).written == 1
    method = bpnp.methods.Fast(denoiser=lambda x, sigma: x)
    assert [deblur_files(folder / "a.png", PSF, out, method=method).written for _ in range(2)] == [1, 1]


def test_an_input_changed_behind_its_size_and_date_is_redone(tmp_path, scene, out):
    path = tmp_path / "a.npy"
    for _ in range(2):
        np.save(path, scene())
        os.utime(path, (1, 1))
        assert deblur_files(path, PSF, out).written == 1


def test_copied_folders_resume(folder, out, tmp_path):
    deblur_files(folder, PSF, out)
    copies = [shutil.copytree(path, tmp_path / "copy" / path.name, copy_function=shutil.copy) for path in (folder, out)]
    assert deblur_files(copies[0], PSF, copies[1]).up_to_date == 4


def test_files_that_are_not_ours_are_never_overwritten(folder, out):
    deblur_files([folder / "a.png", folder / "b.png"], PSF, out)
    theirs = {out / "b.png": "edited", out / "c.png": "theirs", out / "bpnp-report.html": "mine"}
    for path, text in theirs.items():
        path.write_text(text)
    (out / "d.png").symlink_to(out / "nowhere")
    summary = deblur_files(folder, "box:3", out)
    assert (summary.written, len(summary.failures), summary.report) == (1, 3, None)
    assert {path: path.read_text() for path in theirs} == theirs and not (out / "nowhere").exists()


def test_a_file_that_appears_during_the_run_is_kept(folder, out, monkeypatch):
    solve = Solver.solve
    monkeypatch.setattr(Solver, "solve", lambda *both: (out / "a.png").write_text("late") and solve(*both))
    assert len(deblur_files(folder / "a.png", PSF, out).failures) == 1 and (out / "a.png").read_text() == "late"


def test_the_output_of_another_picture_is_kept(folder, out, tmp_path, pictures):
    deblur_files(folder / "a.png", PSF, out)
    before = pictures(out)
    [failure] = deblur_files(shutil.copy(folder / "b.png", tmp_path / "a.png"), PSF, out).failures
    assert "another picture" in failure.reason and pictures(out) == before


def test_inputs_are_never_overwritten(folder, out, pictures):
    deblur_files(folder, PSF, out)
    before = pictures(folder.parent)
    for inputs, output in ((folder, folder), (folder / "a.png", folder), (out / "a.png", out)):
        with pytest.raises(ValueError, match="is an input"):
            deblur_files(inputs, PSF, output)
    assert pictures(folder.parent) == before


def test_a_shared_name_is_caught_before_work(folder, out, scene):
    Image.fromarray(scene()).save(folder / "d.jpg")
    with pytest.raises(ValueError, match=r"both be written as 'd\.png'"):
        deblur_files(folder, PSF, out)
    assert not out.exists()
    assert deblur_files([folder / "a.png", folder / ".." / "in" / "a.png"], PSF, out).written == 1


def test_names_that_differ_in_case_collide_where_the_folder_ignores_it(folder, out):
    shutil.copy(folder / "b.png", folder / "A.png")
    (out / ".BPNP").mkdir(parents=True)  # what such a folder shows
    with pytest.raises(ValueError, match="both be written"):
        deblur_files(folder, PSF, out)


def test_a_second_run_is_refused(folder, out):
    deblur_files(folder / "a.png", PSF, out)
    with contextlib.closing(Record(out)), pytest.raises(ValueError, match="another run"):
        deblur_files(folder, PSF, out)


def test_a_newer_or_damaged_record_is_refused(folder, out):
    Record(out).close()
    with contextlib.closing(sqlite3.connect(Record.location(out))) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(ValueError, match="version 99"):
        deblur_files(folder, PSF, out)
    Record.location(out).write_text("something else" * 100)
    with pytest.raises(ValueError, match="damaged"):
        deblur_files(folder, PSF, out)


@pytest.mark.parametrize("step", ["make_way", "enter", "publish"])
def test_a_run_cut_off_while_replacing_outputs_leaves_none_stale(folder, out, tmp_path, monkeypatch, pictures, step):
    deblur_files(folder, PSF, out)
    original = getattr(Record, step)

    def cut_off(record, *arguments):
        original(record, *arguments)
        if arguments[0] != "bpnp-report.html":
            record.database.rollback()
            raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Record, step, cut_off)
        deblur_files(folder, "box:3", out)
    assert not deblur_files(folder, "box:3", out).failures
    deblur_files(folder, "box:3", tmp_path / "clean")
    assert pictures(out) == pictures(tmp_path / "clean")


def test_a_full_disk_stops_the_run_and_it_resumes(folder, out, monkeypatch, pictures):
    deblur_files(folder / "a.png", PSF, out)

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):
        patch.setattr(os, "fsync", full)
        deblur_files(folder, PSF, out)
    assert list(pictures(out)) == ["a.png"] and not list(out.rglob("*.part"))
    assert deblur_files(folder, PSF, out).written == 3


def test_a_write_that_fails_in_a_tiffs_last_bytes_is_noticed(tmp_path, scene, out, pictures):
    tifffile.imwrite(tmp_path / "a.tif", scene((70, 100), "float64"))
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((tmp_path / "a.tif").stat().st_size - 200, before[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            deblur_files(tmp_path / "a.tif", PSF, out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not pictures(out)


def test_another_folders_file_of_the_same_size_and_times_is_not_done(tmp_path, scene, out, monkeypatch):
    for module in ("plan", "work"):  # as on a file system with a coarse clock
        monkeypatch.setattr(f"bpnp_cuda.batch.{module}.stamp_of", lambda status: f"{status.st_size} 0 0")
    for day in ("monday", "tuesday"):
        (tmp_path / day).mkdir()
        np.save(tmp_path / day / "a.npy", scene())
    assert deblur_files(tmp_path / "monday", PSF, out).written == 1
    summary = deblur_files(tmp_path / "tuesday", PSF, out)
    assert summary.up_to_date == 0 and "another picture" in summary.failures[0].reason
