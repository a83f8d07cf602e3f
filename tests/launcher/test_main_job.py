import json
import os
import re
import subprocess
import unittest

from launch import QUICK, LaunchTest, flowed, records


class MainJob(LaunchTest):
    def test_two_ranks_give_one_checked_report_and_a_measured_answer(self):
        process, run = self.measure("run", environment={"NCCL_DEBUG": "WARN", "SECRET_TOKEN": "hunter2"})
        self.assertEqual(run["schema"], "rankbench/1")
        self.assertEqual([run["run"][key] for key in ("status", "outcome", "exit_code")], ["complete", "pass", 0])
        self.assertEqual([(rank["rank"], rank["device"]["kind"]) for rank in run["ranks"]], [(0, "cpu"), (1, "cpu")])
        suites = {record["suite"] for record in run["results"]}
        self.assertEqual(suites, {"bandwidth", "matvec", "moe", "gemm", "collective", "decode"})
        for record in run["results"]:
            self.assertEqual((record["status"], record["basis"]), ("ok", "measured"), record)
            self.assertLessEqual(record["check"]["relative_error"], record["check"]["bound"])
            self.assertEqual(len(record["samples"]), 8 if record["suite"] == "decode" else 2)
            self.assertEqual(record["seconds"]["max"], max(record["samples"]))

        matvec = records(run, "matvec/q4_k/8192x2048")
        self.assertEqual([record["ranks"] for record in matvec], [[0], [1]])
        self.assertEqual((matvec[0]["bytes"], matvec[0]["flops"]), (9437184, 33554432))
        read = records(run, "bandwidth/read")[1]
        self.assertAlmostEqual(matvec[1]["metrics"]["ceiling"] * read["seconds"]["median"] / read["bytes"], 1)
        (collective,) = records(run, "collective/all_reduce/f32/8192")
        self.assertAlmostEqual(collective["metrics"]["busbw"] * collective["seconds"]["median"], 8192)

        (pair,) = records(run, "decode/tiny-moe/tp2-bf16/b1-c512")
        self.assertEqual(pair["ranks"], [0, 1])
        self.assertTrue(0 < pair["metrics"]["logit_error"] < 0.02)
        (answer,) = run["decode"]
        self.assertEqual(answer["basis"], "measured")
        self.assertLessEqual({answer["winner"], answer["winner_per_gpu"]}, {"tp1:fp8", "tp2:bf16", None})
        self.assertTrue(flowed(process.stdout).endswith(answer["sentence"]))
        self.assertLess(len(process.stdout.splitlines()), 80)

        self.assertEqual(process.stderr.count("falling back to the CPU: "), 1)
        self.assertIn("rankbench: [1/", process.stderr)
        self.assertEqual(run["ranks"][1]["environment"]["NCCL_DEBUG"], "WARN")
        self.assertNotIn("hunter2", json.dumps(run))
        self.assertEqual(self.launch("report", self.out).stdout, process.stdout)
        self.assertEqual(json.loads(self.launch("report", self.out, "--format", "json").stdout), run)

    def test_runs_bare_into_a_dated_folder_and_prints_only_json(self):
        process = self.launch("run", "--filter", "router", "--json", "--device", "cpu", *QUICK)
        self.assertEqual(process.returncode, 0, process.stderr)
        self.assertNotIn("falling back", process.stderr)
        (folder,) = self.folder.iterdir()
        self.assertRegex(folder.name, r"^rankbench-\d{8}-\d{6}$")
        self.assertEqual(process.stdout, (folder / "run.json").read_text())
        self.assertIn("share_of_ceiling", json.loads(process.stdout)["results"][0]["metrics"])

    def test_every_pair_decodes_and_a_rank_left_over_is_skipped(self):
        _, run = self.measure("decode", "--model", "tiny-dense", "--arms", "tp2:bf16,tp4:fp8", "--no-prefill", ranks=5)
        outcomes = [(record["params"]["tp"], record["ranks"], record["status"]) for record in run["results"]]
        pairs = [(2, [0, 1], "ok"), (2, [2, 3], "ok"), (2, [4], "skipped")]
        self.assertEqual(outcomes, [*pairs, (4, [0, 1, 2, 3], "ok"), (4, [4], "skipped")])

    @unittest.skipIf(os.geteuid() != 0, "giving each node a host name of its own needs root")
    def test_across_nodes_pairs_stay_within_one_and_hosts_are_named(self):
        if subprocess.run(["unshare", "--uts", "true"], check=False).returncode != 0:
            self.skipTest("this machine allows no namespaces")
        agent = self.folder / "agent"
        agent.write_text('#!/bin/sh\nhost=$1; shift; exec unshare --uts sh -c "hostname $host; $*"\n')
        agent.chmod(0o755)
        nodes = ["--host", "n1:2,n2:2", "--map-by", "node", "--mca", "plm_rsh_agent", str(agent)]
        loopback = {"OMPI_MCA_btl": "self,vader,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}
        loopback |= {"OMPI_MCA_mpi_yield_when_idle": "1", "OMPI_MCA_if_base_do_not_resolve": "1"}
        _, run = self.measure("run", "--filter", "decode.*tp2|f32/8192$", ranks=4, mpirun=nodes, environment=loopback)
        seats = [(rank["host"], rank["local_rank"]) for rank in run["ranks"]]
        self.assertEqual(seats, [("n1", 0), ("n2", 0), ("n1", 1), ("n2", 1)])
        groups = [(record["ranks"], record["params"]["nodes"]) for record in run["results"]]
        self.assertEqual(groups, [([0, 1, 2, 3], 2), ([0, 2], 1), ([1, 3], 1)])

    def test_one_rank_with_no_known_link_names_no_winner(self):
        process, run = self.measure("decode", ranks=1)
        (shard,) = records(run, "decode/tiny-moe/tp2-bf16")
        self.assertEqual(shard["basis"], "projected")
        self.assertNotIn("seconds", shard)
        self.assertNotIn("logit_error", shard["metrics"])
        (answer,) = run["decode"]
        self.assertIsNone(answer["winner"])
        single = records(run, "tp1-fp8")[0]["seconds"]["median"]
        self.assertAlmostEqual(answer["break_even_seconds"] * 9 + shard["metrics"]["compute_seconds"], single)
        self.assertIn("No winner: TP2 BF16 has no known link", process.stdout)

    def test_a_link_that_lacks_the_arms_times_is_named_as_the_cause(self):
        self.measure("run", "--filter", "f32/16777216$")
        process, run = self.measure("decode", "--link", self.out, "--no-prefill", ranks=1)
        self.assertIn("no all-reduce of 2 GPUs at these sizes", records(run, "tp2-bf16")[0]["reason"])
        self.assertIn("needs all-reduce times that the link lacks", process.stdout)

    def test_a_link_profile_adds_its_all_reduces_and_is_credited(self):
        process, run = self.measure(
            "decode", "--model", "tiny-dense", "--arms", "tp2:bf16+nccl", "--link", "nvlink-h100", ranks=1
        )
        (shard,) = records(run, "decode/tiny-dense/tp2-bf16")
        added = shard["seconds"]["median"] - shard["metrics"]["compute_seconds"]
        self.assertAlmostEqual(added * 1e6, 8 * 6.18 + 5.85)
        self.assertIn("TP2 BF16 NCCL (projected)", process.stdout)
        self.assertIn("aiconfigurator", process.stdout)

    def test_a_projected_all_reduce_adds_no_less_than_its_wire(self):
        """At these contexts the exchange is within the noise, so some shards time faster with it than without."""
        arms = ["--arms", "tp2:bf16,tp2:fp8", "--context", ",".join(map(str, range(12000, 12006)))]
        _, run = self.measure(
            "decode", "--model", "tiny-dense", *arms, "--link", "nvlink-h100", "--no-prefill", ranks=1
        )
        self.assertEqual([record["params"]["all_reduce"] for record in run["results"]], ["peer"] * 12)
        for record in run["results"]:
            metrics = record["metrics"]
            added = record["seconds"]["median"] - metrics["compute_seconds"]
            self.assertGreaterEqual(added, metrics["link_seconds"] - 1e-12, record["case"])

    def test_one_rank_is_no_pass_for_a_collective(self):
        _, run = self.measure("run", "--suite", "collective", ranks=1, exit_code=3)
        self.assertEqual({record["status"] for record in run["results"]}, {"skipped"})

    def test_devices_prints_the_map_with_threads_from_the_affinity_mask(self):
        self.assertEqual(re.findall(r"^ +(\d) .* cpu ", self.launch("devices", ranks=2).stdout, re.M), ["0", "1"])
        processors = os.sched_getaffinity(0)
        self.assertIn(f" {len(processors)} thread", self.launch("devices").stdout)
        pinned = self.launch("devices", preexec_fn=lambda: os.sched_setaffinity(0, [min(processors)]))
        self.assertIn(" 1 thread,", pinned.stdout)

    def test_list_shows_the_gpu_cases_without_a_gpu(self):
        listed = self.launch("list", "--device", "cuda", ranks=2).stdout
        for name in ["matvec/q4_k/248320x2048", "gemm/fp8/1x5760x2880", "gemm/bf16/8192x8192x8192", "nvlink-h200"]:
            self.assertEqual(listed.split().count(name), 1, name)
