import os
import signal
import sys

import numpy as np
import pytest
from dask import array as da
from distributed import LocalCluster

import bpnp_cuda as bpnp
from bpnp_cuda.batch import deblur_files
from bpnp_cuda.batch.job import Job


def local_cluster(**options):
    return LocalCluster(host="127.0.0.1", dashboard_address="127.0.0.1:0", threads_per_worker=1, **options)


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(n_workers=1, memory_limit=None) as running:
        yield running


def test_a_dask_array_is_deblurred_on_a_cluster(cluster, scene):
    stack = np.array([scene() for _ in range(3)])
    with cluster.get_client():
        sharp = bpnp.deblur(da.from_array(stack, (1, 10, -1)), bpnp.psf.box(3)).compute()
    assert np.array_equal(sharp, bpnp.deblur(stack, bpnp.psf.box(3)))


def test_a_worker_killed_in_mid_run_changes_nothing(cluster, folder, out, tmp_path, scene, pictures, monkeypatch):
    for number in range(8):
        np.save(folder / f"{number}.npy", scene((40, 40)))
    (folder / "empty.png").touch()
    [nanny] = cluster.workers.values()
    victim, finish, written_at_kill = nanny.pid, Job.finish, []

    def kill_once(job, ended):
        finish(job, ended)
        if job.summary.written and not written_at_kill:
            written_at_kill.append(job.summary.written)
            os.kill(victim, signal.SIGKILL)

    with monkeypatch.context() as patch:
        patch.setattr(Job, "finish", kill_once)
        summary = deblur_files(folder, "box:3", out, scheduler=cluster.scheduler_address)
    assert written_at_kill[0] < summary.written == 12 and nanny.pid != victim
    assert [failure.reason for failure in summary.failures] == ["the file is empty"]
    deblur_files(folder, "box:3", tmp_path / "here")
    assert pictures(out) == pictures(tmp_path / "here") and not list(out.rglob("*.part"))
    assert deblur_files(folder, "box:3", out).up_to_date == 12


def test_a_scheduler_that_goes_away_is_named(folder, out, monkeypatch):
    with local_cluster(n_workers=0, processes=False, protocol="tcp") as empty:
        monkeypatch.setattr(Job, "finish", lambda *_: empty.close())
        with pytest.raises(ValueError, match="went away"):
            deblur_files(folder, "box:3", out, scheduler=empty.scheduler_address)


def test_without_dask_the_message_says_what_to_install(folder, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ValueError, match="pip install"):
        deblur_files(folder, "box:3", out, scheduler="unused")
