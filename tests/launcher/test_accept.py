"""`accept` on the CPU ranks of one host."""

import json
import re
import resource

from launch import LaunchTest

CPU = ["accept", "--device", "cpu"]
SMALL_PLAN = """
[[stage]]
name = "kernels"
on = "gpu"
cases = ["bandwidth/read", "matvec/q4_k/8192x2048"]
"""


class AcceptTest(LaunchTest):
    def saved(self, name, text):
        (self.folder / name).write_text(text)
        return name

    def accept(self, *arguments, **options):
        """Also holds `judge`, the outcome and the first line to the run's verdict."""
        process, run = self.measure(*CPU, *arguments, **options)
        judged = self.launch("judge", self.out, "--json")
        self.assertEqual(json.loads(judged.stdout), run["verdict"])
        self.assertEqual((judged.returncode, run["run"]["exit_code"]), (process.returncode,) * 2)
        for text in (process.stdout, self.launch("report", self.out).stdout):
            self.assertTrue(text.startswith(run["verdict"]["status"].upper()), text)
        return run

    def test_one_rank_has_nothing_to_be_held_to_and_no_fabric(self):
        run = self.accept("--plan", "quick", ranks=None, exit_code=3)
        (missing,) = run["verdict"]["missing"]
        self.assertIn("no speed could be held to anything", missing)
        self.assertIn("(rails)", " ".join(run["verdict"]["not_covered"]))
        self.assertEqual({record["status"] for record in run["results"]}, {"ok"})

    def test_a_floor_fails_after_retests_and_the_run_keeps_its_criteria(self):
        criteria = self.saved("criteria.toml", '[[floor]]\ncase = "bandwidth/read"\nfail = "9 TB/s"')
        run = self.accept(
            "--plan", self.saved("plan.toml", SMALL_PLAN), "--criteria", criteria, ranks=None, exit_code=1
        )
        self.assertEqual([record["attempt"] for record in run["results"]], [1, 2, 3, 1])
        self.assertEqual(self.launch("judge", self.out, "--criteria", "shipped").returncode, 3)

    def test_a_floor_on_the_command_line_judges_any_run_and_is_saved(self):
        collective = "collective/alltoall/f32/4096"
        for command, case in (
            (["run", "--filter", "^bandwidth/read$", "--trials", 2, "--warmup", 0], "bandwidth/read"),
            (["collective", "alltoall", "-b", "4K", "-e", "4K"], collective),
        ):
            for floor, exit_code in ((f"{case}=9TB/s", 1), (f"{case}=1B/s", 0), (f"{case}0=1B/s", 3)):
                with self.subTest(floor):
                    process = self.launch(*command, "--floor", floor, ranks=2)
                    self.assertEqual(process.returncode, exit_code, process.stdout + process.stderr)
                    saved = process.stderr.split("results are in ")[1].split()[0]
                    self.assertEqual(self.launch("judge", saved).returncode, exit_code)

    def test_a_verdict_that_rests_on_a_baseline_is_the_same_without_it(self):
        plan = ["--plan", self.saved("plan.toml", SMALL_PLAN)]
        _, run = self.measure(*CPU, *plan, ranks=None, exit_code=3)
        for factor, exit_code in ((1e-3, 0), (1e6, 1)):
            for record in run["results"]:
                record["metrics"]["bytes_per_second"] *= factor
            self.measure(
                *CPU, *plan, "--baseline", self.saved("base.json", json.dumps(run)), ranks=None, exit_code=exit_code
            )
            self.assertEqual(self.launch("judge", self.out).returncode, exit_code)
            self.assertTrue(self.launch("report", self.out).stdout.startswith(("PASS", "FAIL")[exit_code]))

    def test_too_few_nodes_or_gpus_fail(self):
        plan = self.saved("plan.toml", SMALL_PLAN)
        run = self.accept("--plan", plan, "--expect-nodes", 2, "--expect-gpus-per-node", 8, ranks=None, exit_code=1)
        found = [(item["kind"], item["measured"], item["expected"]) for item in run["verdict"]["findings"]]
        self.assertEqual(found, [("fleet", 1, 2), ("node", 1, 8)])

    def test_a_hung_rank_excludes_its_host_and_leaves_the_rest_missing(self):
        plan = self.saved("plan.toml", SMALL_PLAN)
        criteria = self.saved("criteria.toml", '[peers]\ncpu_noise = "99%"')
        run = self.accept("--plan", plan, "--criteria", criteria, "--inject", "hang@1", "--timeout", 10, exit_code=1)
        self.assertEqual((run["verdict"]["exclude"], run["verdict"]["resume"]), (run["ranks"][1]["host"], ""))
        for part in ("rank 1", "matvec/q4_k/8192x2048"):
            self.assertIn(part, " ".join(run["verdict"]["missing"]))

    def test_a_dry_run_needs_no_gpu_and_writes_nothing(self):
        process = self.launch(
            "accept", "--plan", "standard", "--dry-run", "--expect-nodes", 64, "--expect-gpus-per-node", 8
        )
        self.assertEqual(process.returncode, 0, process.stderr)
        self.assertRegex(process.stdout, r"rails +63 +16128 ")
        self.assertRegex(process.stdout, r"about \d+ min")
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_bad_usage_runs_nothing(self):
        typo = self.saved("typo.toml", SMALL_PLAN.replace("read", "raed"))
        for arguments, message in (
            (["accept"], "--device cpu"),
            (["accept", "--device", "auto"], "never falls back"),
            ([*CPU, "--plan", "quik"], "quick, standard, burn-in"),
            ([*CPU, "--plan", typo], "typo.toml, line 5: unknown case"),
            ([*CPU, "--criteria", typo], "typo.toml, line 2: unknown key"),
            ([*CPU, "--baseline", "absent"], "cannot read absent"),
            ([*CPU, "--expect-nodes", 0], "--expect-nodes"),
            ([*CPU, "--expect-network", 400], "--expect-network"),
            ([*CPU, "--floor", "soak/gemm=1TB/s"], "--floor takes"),
            ([*CPU, "--soak", 60], "with its unit"),
        ):
            with self.subTest(arguments):
                process = self.launch(*arguments, "--out", "out", ranks=2)
                self.assertEqual((process.returncode, process.stdout), (2, ""))
                self.assertEqual(process.stderr.count(message), 1, process.stderr)
                self.assertFalse((self.folder / "out").exists())


class Limits(LaunchTest):
    saved = AcceptTest.saved

    def test_a_dry_run_of_the_largest_cluster_needs_little_memory(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

        size = ["--expect-nodes", 10_000, "--expect-gpus-per-node", 256]
        process = self.launch("accept", "--dry-run", "--plan", "standard", *size, preexec_fn=limit)
        self.assertRegex(process.stdout, rf"rails +9999 +{10_000 * 9999 // 2 * 256} ")

    def test_retests_are_counted_in_the_progress(self):
        criteria = self.saved("criteria.toml", '[[floor]]\ncase = "soak/gemm"\nfail = "900 TFLOP/s"')
        plan = self.saved("plan.toml", '[[stage]]\nname = "a"\non = "gpu"\ncases = ["soak/gemm"]\nduration = "2 s"')
        process, _ = self.measure(*CPU, "--plan", plan, "--criteria", criteria, ranks=None, exit_code=1)
        self.assertEqual(re.findall(r"\[(\d+/\d+),", process.stderr), ["1/1", "2/2", "3/3"])
