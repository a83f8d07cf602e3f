import subprocess

from cluster import BINARY, QUICK, ROOT, ClusterTest, wait_until

TWO_BY_TWO = ["--nodes=2", "--gpus-per-node=2"]


class BatchScripts(ClusterTest):
    def submit(self, script, sbatch, *arguments, **environment):
        command = ["sbatch", "--parsable", *sbatch, ROOT / f"slurm/{script}.sbatch", *arguments]
        self.job = self.launch(*command, RANKBENCH=BINARY, **environment).stdout.strip()
        self.out = self.folder / f"rankbench-{script}-{self.job}"

    def exit_code(self):
        def ended():
            shown = subprocess.run(["scontrol", "show", "job", self.job], capture_output=True, text=True, check=True)
            fields = dict(word.split("=", 1) for word in shown.stdout.split() if "=" in word)
            return fields["JobState"] in ("COMPLETED", "FAILED", "CANCELLED") and fields["ExitCode"]

        return int(wait_until(ended, "the job had ended", seconds=240).split(":")[0])

    def log(self):
        return next(self.folder.glob(f"*-{self.job}.out")).read_text()

    def test_kernels_has_a_rank_for_each_gpu_and_a_folder_for_the_job(self):
        results = self.folder / "my results"
        sbatch = ["--nodes=2", "--gpus-per-node=3", "--job-name=it's $HOME"]
        self.submit("kernels", sbatch, "--filter", "router/64|f32/8192$", *QUICK, RANKBENCH_RESULTS=str(results))
        self.out = results / f"it's $HOME-{self.job}"
        self.assertEqual(self.exit_code(), 0, self.log())
        self.assertEqual([rank["host"] for rank in self.saved_run()["ranks"]], ["n1"] * 3 + ["n2"] * 3)

    def test_decode_runs_as_it_is(self):
        self.submit("decode", [], "--context", "8", *QUICK)
        self.assertEqual(self.exit_code(), 0, self.log())
        self.assertEqual(self.saved_run()["run"]["world_size"], 2)
        self.assertEqual(self.saved_run()["decode"][0]["basis"], "measured")

    def test_serve_runs_as_it_is(self):
        self.submit("serve", [], "--input", "8", "--output", "4", "--concurrency", "2", "--requests", "5")
        self.assertEqual(self.exit_code(), 0, self.log())
        (answer,) = self.saved_run()["serving"]
        self.assertEqual([arm["basis"] for arm in answer["arms"]], ["measured"] * 2)

    def test_a_container_gets_its_flags_and_runs_the_binary_on_its_own_path(self):
        (self.folder / "rankbench").symlink_to(BINARY)
        wrapper = f"env PATH={self.folder}:/usr/bin NCCL_DEBUG=WARN"
        command = ["sbatch", "--parsable", *TWO_BY_TWO, ROOT / "slurm/kernels.sbatch", "--filter", "router/64", *QUICK]
        submitted = self.launch(*command, RANKBENCH="", RANKBENCH_SRUN_FLAGS="--label", RANKBENCH_WRAPPER=wrapper)
        self.job = submitted.stdout.strip()
        self.out = self.folder / f"rankbench-kernels-{self.job}"
        self.assertEqual(self.exit_code(), 0, self.log())
        self.assertIn("0: rankbench: results are in", self.log())
        self.assertEqual({rank["environment"]["NCCL_DEBUG"] for rank in self.saved_run()["ranks"]}, {"WARN"})

    def test_a_wrong_result_fails_the_job(self):
        sbatch = [*TWO_BY_TWO, "--ntasks-per-node=1"]
        self.submit("kernels", sbatch, "--filter", "router/64", "--inject", "corrupt@1", *QUICK)
        self.assertEqual((self.exit_code(), self.saved_run()["run"]["world_size"]), (1, 2), self.log())

    def test_bad_usage_and_a_dry_run_keep_their_exit_codes(self):
        for script, flag, exit_code in (
            ("kernels", "--bogus", 2),
            ("decode", "--bogus", 2),
            ("serve", "--bogus", 2),
            ("accept", "--dry-run", 0),
            ("kernels", "--help", 0),
        ):
            with self.subTest(f"{script} {flag}"):
                self.submit(script, TWO_BY_TWO, flag)
                self.assertEqual(self.exit_code(), exit_code, self.log())

    def test_a_job_that_gives_no_run_is_incomplete(self):
        command = ["sbatch", "--parsable", *TWO_BY_TWO, ROOT / "slurm/kernels.sbatch"]
        self.job = self.launch(*command, RANKBENCH="true").stdout.strip()
        self.assertEqual(self.exit_code(), 3, self.log())

    def test_a_soak_that_outlasts_the_job_is_refused(self):
        self.submit("accept", TWO_BY_TWO, "--device", "cpu", "--soak", "8h")
        self.assertEqual(self.exit_code(), 2, self.log())
        self.assertIn("the Slurm job has 120 min left", self.log())

    def test_a_cancelled_job_is_incomplete_and_keeps_its_cases(self):
        self.submit("kernels", TWO_BY_TWO, "--suite", "collective", "--inject", "hang@1", *QUICK)
        self.wait_for_first_case()
        self.launch("scancel", self.job)
        self.assertEqual(self.exit_code(), 3, self.log())
        self.assert_incomplete()
