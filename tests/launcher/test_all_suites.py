import json
import re
import shlex

from launch import LaunchTest, flowed, records

SUITES = [
    "bandwidth",
    "matvec",
    "moe",
    "gemm",
    "collective",
    "p2p",
    "decode",
    "prefill",
    "attention",
    "quant",
    "grouped_gemm",
    "cast",
    "norm",
    "layouts",
    "stack",
    "memory",
    "digest",
    "soak",
]


class AllSuites(LaunchTest):
    def test_every_suite_passes_on_two_cpu_ranks_and_its_run_is_reported(self):
        process, run = self.measure("run", "--suite", "all")
        self.assertEqual({record["suite"] for record in run["results"]}, set(SUITES))
        self.assertEqual({record["suite"] for record in run["results"] if record["status"] != "ok"}, {"p2p"})
        for record in records(run, "cast/") + records(run, "norm/"):
            metrics = record["metrics"]
            copy = next(r for r in records(run, "bandwidth/copy") if r["ranks"] == record["ranks"])
            self.assertAlmostEqual(
                metrics["share_of_copy"], metrics["bytes_per_second"] / copy["metrics"]["bytes_per_second"]
            )
        self.assertRegex(process.stdout, r"\nq4_k \S+ +7\.11x +0\.0\d+ +[\d.]+ .s +[\d.]+ .s\n")
        self.assertRegex(process.stdout, r"\nnvfp4 128x2880( +([\d.]+%|-)){7}\n")
        self.assertRegex(process.stdout, r"\nfp8 1x576x288( +1){4}\n")
        for name in ["html", "csv"]:
            self.assertIn("norm/layer/nvfp4", self.launch("report", self.out, "--format", name).stdout)
        self.assertEqual(self.launch("compare", self.out, self.out).returncode, 0)

    def test_a_cast_alone_measures_its_own_yardstick_and_says_how_it_rounds(self):
        _, run = self.measure("run", "--suite", "cast", "--recipes", "MXFP8,mxfp4", "--shapes", "8x64", ranks=None)
        to = {r["case"]: r for r in run["results"] if r["params"]["direction"] == "to"}
        self.assertEqual(
            {name: r["params"]["scale_rounding"] for name, r in to.items()},
            {"cast/mxfp8/8x64": "up", "cast/mxfp4/8x64": "down"},
        )
        self.assertEqual(to["cast/mxfp4/8x64"]["bytes"], 512 * (2 + 1 / 2 + 1 / 32))
        self.assertGreater(to["cast/mxfp4/8x64"]["metrics"]["copy_rate"], 0)

    def test_the_main_job_and_its_filters_leave_the_other_suites_out(self):
        listed = self.launch("list", "--device", "cuda").stdout
        self.assertEqual(len(re.findall(r"^\* gemm/", listed, re.M)), 6)
        self.assertNotRegex(listed, r"(?m)^\* (grouped_gemm|cast|norm|layouts|attention|quant|stack)/")
        self.assertNotRegex(self.launch("list", "--filter", "fp8").stdout, "cast/|norm/|layouts/|grouped_gemm/")

    def test_bad_choices_are_refused(self):
        for arguments, text in [
            (["--recipes", "fp9"], "unknown recipe 'fp9'; the recipes are bf16, fp8, fp8-row"),
            (["--gemm-shapes", "1x2"], "--gemm-shapes takes M (1 to 262144) x N"),
            (["--stack-shapes", "2x24x8"], "multiple of 16"),
            (["--device", "cuda", "--providers", "tiled"], "add --device cpu"),
        ]:
            process = self.launch("list", *arguments)
            self.assertEqual(process.returncode, 2, arguments)
            self.assertIn(text, flowed(process.stderr))

    def test_a_finding_at_the_users_own_shape_comes_with_a_command_that_reaches_it(self):
        arguments = ["--suite", "gemm", "--recipes", "e5m2", "--gemm-shapes", "32x48x64", "--inject", "corrupt@1"]
        self.measure("run", *arguments, exit_code=1)
        verdict = self.launch("judge", self.out, "--json").stdout
        command = shlex.split(re.search(r'rankbench run ([^"]*)"', json.dumps(json.loads(verdict)))[1])
        self.assertIn("gemm/e5m2/32x48x64/dgrad", self.launch("list", *command).stdout)
