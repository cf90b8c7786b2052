"""Real worker processes. Each pays for importing torch, so each test here asks several things of one sweep."""

import _thread
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from inspect import signature
from types import SimpleNamespace

import psutil
import pytest

from dgbench import Runtime
from dgbench.sweep.launchers import local
from dgbench.sweep.launchers import ray as ray_launcher
from support import DGBENCH, TINY, subprocess_environment


@contextmanager
def when_there_is(path, action):
    over = threading.Event()

    def watch():
        while not over.wait(0.05):
            if path.exists():
                return action()

    threading.Thread(target=watch).start()
    try:
        yield
    finally:
        over.set()


def logs(workspace):
    return "".join(path.read_text() for path in workspace.results.glob("logs/*.log"))


@pytest.fixture
def assert_same_as_undisturbed(sweep_cli, stored, tmp_path):
    """The table and the weights are those of the same sweep in this process, where its trouble is over."""

    def check(result, flags):
        assert result.code == 0, result.err
        assert result.out == sweep_cli(*flags, "--workers", 0, "--results", tmp_path / "calm").out
        ours, calm = (
            {run_id: run.record.stopped or run.record.last.weights_sha256 for run_id, run in runs.items()}
            for runs in (stored(), stored(tmp_path / "calm"))
        )
        assert ours == calm and ours

    return check


def test_failures_do_not_stop_the_rest_and_are_named_with_their_logs(sweep_cli, plugin, stored, workspace):
    flags = ("--methods", "trouble,bn", "--grid", "kind=raise,memory,SIGKILL", "--targets", "ink", "--plugin", plugin)
    result = sweep_cli(*flags, "--workers", 2)
    assert result.code == 1 and "3 of 4 runs failed" in result.err and "Traceback" not in result.err
    assert "| ERM" in result.out
    causes = {"raise": "ValueError: a fault in the method", "memory": "Out of memory", "SIGKILL": "lack of memory"}
    summary = result.err.partition("runs failed")[2].splitlines()
    for run_id, run in stored().items():
        if cause := causes.get(run.record.spec.variant.get("kind")):
            log = workspace.results / "logs" / f"{run_id}.log"
            assert any(run_id in line and cause in line for line in summary)
            assert f"  Its log: {log}" in summary and cause in log.read_text()
        else:
            assert run.record.status == "finished"
    assert "some output" in logs(workspace) and "trouble.py" in logs(workspace)


def test_one_worker_trains_every_run_and_ctrl_c_loses_nothing(
    sweep_cli, plugin, workspace, tmp_path, assert_same_as_undisturbed
):
    flags = ("--methods", f"bn,dson,trouble[kind=wait,once={tmp_path / 'once'}]", "--targets", "i", "--plugin", plugin)
    with when_there_is(tmp_path / "once", _thread.interrupt_main):
        stopped = sweep_cli(*flags)
    assert stopped.code == 130 and "repeat the command" in stopped.err
    processes = [line.partition("in process ")[2] for line in logs(workspace).splitlines() if "in process" in line]
    assert len(processes) == 3 and len(set(processes)) == 1
    result = sweep_cli(*flags)
    assert "2 done, 1 to do" in result.err and "from step 4" in logs(workspace)
    assert_same_as_undisturbed(result, flags)


def test_a_search_by_halving_outlives_a_killed_worker(sweep_cli, plugin, tmp_path, assert_same_as_undisturbed):
    flags = ("--methods", f"trouble[kind=SIGKILL,once={tmp_path / 'once'}]", "--targets", "ink", "--plugin", plugin)
    flags += ("--trials", 3, "--halving", "--set", "protocol.validate_every=4", "--checkpoint-every", 2)
    assert "killed by SIGKILL" in sweep_cli(*flags).err
    result = sweep_cli(*flags)
    assert "1 trial to step 4" in result.err and "successive halving" in result.out
    assert_same_as_undisturbed(result, flags)


def test_every_gpu_gets_its_workers(monkeypatch, sweep_cli):
    begun = []

    def begin(worker, job):
        begun.append(worker._runtime.gpu)

    monkeypatch.setattr(Runtime, "torch_device", lambda runtime: None)
    monkeypatch.setattr(local._Worker, "begin", begin)
    monkeypatch.setattr(local, "wait", lambda connections, timeout: [])
    sweep_cli("--methods", "bn", "--gpu", "2,0", "--workers", 2)
    assert begun == [2, 0, 2, 0]


def test_a_script_without_a_guard_fails_at_once_with_the_remedy(tmp_path, workspace):
    script = tmp_path / "script.py"
    script.write_text(f"from dgbench.sweep import *\nsweep(Sweep('demo', 'bn', settings={TINY}))\n")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, env=subprocess_environment())
    assert done.returncode == 1 and 'if __name__ == "__main__":' in done.stderr.splitlines()[-1]
    assert done.stderr.count("bootstrapping phase") == 1 and not logs(workspace)  # one worker was tried, not four


def command(*words, **environment):
    """In a process of its own, which has not imported torch and so forks its workers."""
    words = [*DGBENCH, *map(str, words), "--steps", "6", "--batch-size", "4", "--image-size", "16"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(words, env=subprocess_environment() | environment, start_new_session=True, **pipes)


def test_a_command_and_its_workers_import_torch_once(assert_same_as_undisturbed):
    flags = ("--methods", "bn,dson", "--targets", "ink")
    process = command("sweep", "demo", *flags, PYTHONPROFILEIMPORTTIME="1")
    out, err = process.communicate()
    assert len(re.findall(r"\| +torch$", err, re.MULTILINE)) == 1
    assert_same_as_undisturbed(SimpleNamespace(code=process.returncode, out=out, err=err), flags)


def test_workers_that_get_no_job_end_with_the_command():
    process = command("sweep", "demo", "--methods", "nothing", "--workers", 2)
    err = process.communicate()[1]
    assert process.returncode == 2 and "Traceback" not in err
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)])
def test_forked_workers_save_and_end_however_the_command_is_stopped(send, number, plugin, workspace, tmp_path):
    flags = ("--methods", f"trouble[kind=wait,once={tmp_path / 'once'}]", "--targets", "ink", "--plugin", plugin)
    process = command("sweep", "demo", *flags, "--workers", 2)
    with when_there_is(tmp_path / "once", lambda: send(process.pid, number)):
        err = process.communicate()[1]  # the pipes close when the last worker ends
    assert "Saved step 4" in logs(workspace) and "Traceback" not in err


NODE = {"node_ip_address": "127.0.0.1", "include_dashboard": False, "include_log_monitor": False, "no_monitor": True}
NOTICE_DEATH_SOON = {"health_check_period_ms": 1000}


@pytest.fixture
def two_ray_nodes(monkeypatch):
    """A head and two nodes that train, on 127.0.0.1 only. The settings must be there before Ray is imported."""
    for name, value in ray_launcher.PRIVATE.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    monkeypatch.setenv("RAY_memory_monitor_refresh_ms", "0")  # it would kill workers for other processes' memory
    ray = pytest.importorskip("ray")
    from ray.cluster_utils import Cluster

    assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported too early to be kept on loopback"
    cluster = Cluster(**{"enable_token_auth": False} if "enable_token_auth" in signature(Cluster).parameters else {})
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with ray_launcher.worker_environment(), ray_launcher.without_api_server():
            cluster.add_node(num_cpus=0, _system_config=NOTICE_DEATH_SOON, **NODE)
            for _ in range(2):
                cluster.add_node(num_cpus=1, **NODE)
        yield cluster
    finally:
        cluster.shutdown()
        signal.signal(signal.SIGTERM, handler)


def test_ray_resumes_a_run_whose_worker_is_killed(
    two_ray_nodes, sweep_cli, plugin, workspace, tmp_path, assert_same_as_undisturbed
):
    flags = ("--methods", f"bn,trouble[kind=SIGKILL,once={tmp_path / 'once'}]", "--targets", "ink")
    flags += ("--plugin", plugin, "--checkpoint-every", 2)
    result = sweep_cli(*flags, "--launcher", "ray", "--address", two_ray_nodes.address)
    assert "from step 2" in logs(workspace)
    assert_same_as_undisturbed(result, flags)


def test_ctrl_c_under_ray_loses_nothing(
    two_ray_nodes, sweep_cli, plugin, workspace, tmp_path, assert_same_as_undisturbed
):
    flags = ("--methods", f"trouble[kind=wait,once={tmp_path / 'once'}],bn", "--targets", "ink", "--plugin", plugin)
    with when_there_is(tmp_path / "once", _thread.interrupt_main):
        stopped = sweep_cli(*flags, "--launcher", "ray", "--address", two_ray_nodes.address)
    assert stopped.code == 130 and "repeat the command" in stopped.err and "Saved step 4" in logs(workspace)
    result = sweep_cli(*flags, "--workers", 0)
    assert "from step 4" in logs(workspace)
    assert_same_as_undisturbed(result, flags)


def test_ray_resumes_a_run_whose_node_is_lost(
    two_ray_nodes, sweep_cli, plugin, workspace, tmp_path, assert_same_as_undisturbed
):
    def remove_its_node():
        worker = psutil.Process(int(re.search(r"in process (\d+)", logs(workspace))[1]))
        (node,) = (n for n in two_ray_nodes.worker_nodes if n.all_processes["raylet"][0].process.pid == worker.ppid())
        two_ray_nodes.remove_node(node, allow_graceful=False)

    flags = ("--methods", f"trouble[kind=wait,once={tmp_path / 'once'}]", "--targets", "ink", "--plugin", plugin)
    flags += ("--checkpoint-every", 2)
    with when_there_is(tmp_path / "once", remove_its_node):
        result = sweep_cli(*flags, "--launcher", "ray", "--address", two_ray_nodes.address)
    assert "Resuming run" in logs(workspace) and len(two_ray_nodes.worker_nodes) == 1
    assert_same_as_undisturbed(result, flags)


def test_a_job_that_is_warned_by_slurm_saves_is_requeued_and_resumes(
    sweep_cli, plugin, workspace, tmp_path, assert_same_as_undisturbed
):
    pytest.importorskip("submitit")
    flags = ("--methods", f"trouble[kind=SIGUSR2,once={tmp_path / 'once'}]", "--targets", "ink", "--plugin", plugin)
    result = sweep_cli(*flags, "--launcher", "slurm", "--slurm", "executor=local")
    assert "from step 4" in logs(workspace)
    assert "Requeued job" in "".join(path.read_text() for path in workspace.results.glob("logs/slurm-*/*.out"))
    assert_same_as_undisturbed(result, flags)
