"""Faults planted in each node's made-up sysfs and kernel log, in a real run and under Slurm's own hooks."""

import json
import os
import shutil
import threading
import time
from pathlib import Path

from cluster import BINARY, CLUSTER, ROOT, ClusterTest, wait_until
from made_up_host import MadeUpHost

HOSTS = {"n1": "n1", "n2": "n2", "n3": "gpu.rack1", "n4": "gpu.rack2"}
HOST_ROOT = str(CLUSTER / "local/host")
FOUR_NODES = ["srun", "--mpi=pmix", "--nodes=4", "--ntasks-per-node=1"]
PLAN = """
trials = 3

[[stage]]
name = "rails"
on = "rails"
rounds = 2
cases = ["collective/alltoall/f32/65536"]

[[stage]]
name = "soak"
on = "gpu"
cases = ["soak/gemm"]
duration = "6 s"
"""


class HealthTest(ClusterTest):
    def setUp(self):
        super().setUp()
        self.hosts = {node: MadeUpHost(CLUSTER / f"local.{host}/host") for node, host in HOSTS.items()}
        for host in self.hosts.values():
            self.addCleanup(shutil.rmtree, host.root)

    def reasons(self):
        listed = self.launch("sinfo", "--noheader", "--Node", "--states=drain", "--format=%N %E").stdout
        return dict(line.split(" ", 1) for line in listed.splitlines())

    def resume(self):
        for node in self.reasons():
            self.launch("scontrol", "update", f"NodeName={node}", "State=RESUME")


class ErrorEvidence(HealthTest):
    def accept(self, *flags):
        (self.folder / "plan.toml").write_text(PLAN)
        (self.folder / "noisy.toml").write_text('[peers]\ncpu_noise = "99.9%"')
        flags = ["--device", "cpu", "--plan", "plan.toml", "--criteria", "noisy.toml", *flags, *self.new_out()]
        job = self.start(*FOUR_NODES, BINARY, "accept", *flags, RANKBENCH_HOST_ROOT=HOST_ROOT)
        self.addCleanup(job.kill)
        wait_until((self.out / "health.json").exists, "the counters had been read")
        return job

    def parts(self, findings):
        places = [(item, item["where"][0]) for item in findings if item["rule"] in ("xid", "counter", "traffic")]
        return sorted((at["host"], at.get("port", at.get("bus_id", "")), item["case"]) for item, at in places)

    def send_for_as_long_as(self, job, hosts):
        def send():
            while job.poll() is None:
                for host in hosts:
                    host.count("port_xmit_data", int(time.monotonic() * 1e8), "mlx5_0")
                time.sleep(0.002)

        sender = threading.Thread(target=send)
        sender.start()
        self.addCleanup(sender.join)

    def test_each_kind_is_found_on_its_own_host_and_its_line_drains_the_node(self):
        n1, n2, n3, n4 = self.hosts.values()
        n1.count("link_downed", 250)
        n1.log("NVRM: Xid (PCI:0000:1b:00): 48, pid=1, an uncorrectable double bit error")
        (n4.root / "dev/kmsg").unlink()
        job = self.accept()
        n1.log("NVRM: Xid (PCI:0000:1b:00): 13, pid=9, name=python, Graphics Exception")
        n2.count("link_downed", 1)
        n2.count("link_error_recovery", 6, "mlx5_0")
        n3.log('NVRM: Xid (PCI:0000:9D:00): 79, it\'s "gone" $(off the bus)')
        n3.log("nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 30 LTSSM Fault Up")
        n3.log("nvidia-nvswitch2: SXid (PCI:0000:07:00.0): 12028, Non-fatal, Link 32 egress non-posted PRIV error")
        n4.count("symbol_error", 121)
        self.finish(job, 1)
        verdict = self.saved_run()["verdict"]
        failing = [
            ("gpu.rack1", "0000:06:00", "SXid 20034"),
            ("gpu.rack1", "0000:9d:00", "Xid 79"),
            ("gpu.rack2", "mlx5_1:1", "symbol_error"),
            ("n2", "mlx5_1:1", "link_downed"),
        ]
        doubtful = [
            ("gpu.rack1", "0000:07:00", "SXid 12028"),
            ("n1", "0000:1b:00", "Xid 48"),
            ("n1", "mlx5_1:1", "link_downed"),
            ("n2", "mlx5_0:1", "link_error_recovery"),
        ]
        self.assertEqual((self.parts(verdict["findings"]), self.parts(verdict["warnings"])), (failing, doubtful))
        self.assertEqual(verdict["exclude"], "n2,n3,n4")
        self.assertIn("the kernel log on gpu.rack2: /dev/kmsg: No such file or directory", verdict["not_covered"])
        first = self.out
        judged = self.launch(BINARY, "judge", first / "journal.jsonl", "--json", exit_code=1)
        self.assertEqual(json.loads(judged.stdout), verdict)
        self.assertIn("LTSSM Fault Up", self.launch(BINARY, "report", first, "--host", "n3").stdout)

        self.addCleanup(self.resume)
        self.launch("sh", "-c", next(item["drain"] for item in verdict["findings"] if item["case"] == "Xid 79"))
        self.assertRegex(self.reasons()["n3"], r"^rankbench: the device at 0000:9d:00 Xid 79: .*\$\(off the bus\)")
        self.resume()

        self.finish(self.accept(), 0)
        merged = json.loads(self.launch(BINARY, "judge", first, self.out, "--json").stdout)
        self.assertEqual(len(merged["cleared"]), 4)

    def test_an_error_during_a_soak_outlasts_a_job_that_is_killed(self):
        job = self.accept("--soak", "10min")
        wait_until((self.out / "unfinished.jsonl").exists, "the soak was under way")
        self.hosts["n2"].count("link_downed", 2)
        wait_until(lambda: "link_downed" in (self.out / "health.json").read_text(), "the error was saved")
        self.launch("scancel", "--signal=KILL", "--name=rankbench")
        self.finish(job)
        verdict = json.loads(self.launch(BINARY, "judge", self.out / "journal.jsonl", "--json", exit_code=1).stdout)
        (finding,) = [item for item in verdict["findings"] if item["rule"] == "counter"]
        self.assertEqual((finding["hosts"], finding["measured"]), (["n2"], 2))
        self.assertIn("during soak/gemm", finding["detail"])

    def test_a_node_whose_ports_carry_nothing_is_named_and_pairs_follow_the_topology(self):
        for host in self.hosts.values():
            host.count("port_xmit_data", 0, "mlx5_0")
        (self.folder / "topology.conf").write_text("SwitchName=a Nodes=n[1,3]\nSwitchName=b Nodes=n[2,4]\n")
        job = self.accept("--soak", "1s", "--topology", "topology.conf")
        self.send_for_as_long_as(job, [self.hosts[node] for node in ("n1", "n3", "n4")])
        self.finish(job, 0)
        run = self.saved_run()
        self.assertEqual(self.parts(run["verdict"]["warnings"]), [("n2", "", "collective/alltoall/f32/65536")])
        self.assertEqual([record["ranks"] for record in run["results"][:4]], [[0, 2], [1, 3], [0, 1], [2, 3]])


class SlurmHooks(HealthTest):
    def install(self, setting, script, *more):
        """The wrapper stands for /etc/default/rankbench."""
        wrapper, lock = self.folder / script, self.folder / "running"
        wrapper.write_text(
            f"#!/bin/sh\nexport RANKBENCH={BINARY} RANKBENCH_HOST_ROOT={HOST_ROOT} RANKBENCH_STATE={HOST_ROOT}/state\n"
            f"export SLURM_CONF={os.environ['SLURM_CONF']}\nexec flock --shared {lock} {ROOT}/slurm/{script}\n"
        )
        wrapper.chmod(0o755)
        configuration = Path(os.environ["SLURM_CONF"])
        before = configuration.read_text()

        def configure(text):
            configuration.write_text(text)
            self.launch("scontrol", "reconfigure")
            time.sleep(2)  # the nodes read it after that has returned

        self.addCleanup(self.resume)
        self.addCleanup(self.launch, "flock", lock, "true")  # a check that is under way could drain a node again
        self.addCleanup(configure, before)
        configure("\n".join([before, f"{setting}={wrapper}", *more, ""]))

    def wait_for_states(self):
        wait_until(lambda: all((host.root / "state").exists() for host in self.hosts.values()), "all were checked")

    def test_the_health_check_drains_the_bad_node_and_keeps_a_persons_reason(self):
        self.install("HealthCheckProgram", "health-check", "HealthCheckInterval=1")
        self.wait_for_states()
        self.launch("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=mine")
        for node in ("n1", "n3"):
            self.hosts[node].count("link_downed", 1)
        wait_until(lambda: "n3" in self.reasons(), "the node was drained")
        wait_until(lambda: 'link_downed":1' in (self.hosts["n1"].root / "state").read_text(), "n1 was checked")
        reasons = self.reasons()
        self.assertEqual((sorted(reasons), reasons["n1"]), (["n1", "n3"], "mine"))
        self.assertIn("rankbench: FAIL: port mlx5_1:1 link_downed: it rose from 0 to 1", reasons["n3"])

    def test_a_request_that_slurm_drops_loses_neither_the_fault_nor_a_persons_reason(self):
        (self.folder / "scontrol").write_text(
            f'#!/bin/sh\ncase " $* " in *" $DROP "*) exit 1;; esac\nexec {shutil.which("scontrol")} "$@"\n'
        )
        (self.folder / "scontrol").chmod(0o755)
        settings = {
            "PATH": str(self.folder),
            "SLURMD_NODENAME": "n1",
            "RANKBENCH": BINARY,
            "RANKBENCH_HOST_ROOT": str(self.hosts["n1"].root),
            "RANKBENCH_STATE": str(self.folder / "state"),
        }

        def check(dropping="nothing", exit_code=0):
            self.launch(ROOT / "slurm/health-check", exit_code=exit_code, DROP=dropping, **settings)
            return self.reasons()

        self.addCleanup(self.resume)
        self.assertEqual(check(), {})
        self.hosts["n1"].count("link_downed", 1)
        self.assertEqual(check("update", exit_code=1), {})
        self.assertIn("it rose from 0 to 1", check()["n1"])
        self.launch("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=mine")
        self.hosts["n1"].count("link_downed", 2)
        self.assertEqual(check("show", exit_code=1), {"n1": "mine"})

    def test_the_epilog_drains_the_node_on_which_a_job_met_an_xid(self):
        self.install("Epilog", "epilog")
        self.launch("srun", "--nodes=4", "true")
        self.wait_for_states()
        self.hosts["n4"].log("NVRM: Xid (PCI:0000:1b:00): 119, Timeout waiting for RPC from GSP")
        self.launch("srun", "--nodes=4", "true")
        reasons = wait_until(self.reasons, "the node was drained")
        self.assertEqual(list(reasons), ["n4"])
        self.assertIn("Xid 119", reasons["n4"])
