import json
import shutil

from cluster import BINARY, CLUSTER, COLLECTIVES, MPIRUN, QUICK, ROOT, SRUN, ClusterTest, messages, on_rank


class LaunchChecks(ClusterTest):
    def assert_refused(self, process, *phrases):
        self.assertEqual(len(messages(process)), 1, process.stderr)
        for phrase in phrases:
            self.assertIn(phrase, messages(process)[0])
        self.assertFalse(self.out.exists())

    def test_srun_without_pmix_is_told_before_mpi_aborts(self):
        for flags in ([], ["--mpi=none"], ["--mpi=pmi2"]):
            process = self.launch("srun", *flags, "-N2", "-n4", BINARY, *COLLECTIVES, *self.new_out(), exit_code=2)
            self.assert_refused(process, "srun --mpi=pmix")
            self.assertNotIn("OPAL", process.stderr)

    def test_separate_worlds_of_one_rank(self):
        launcher = ["srun", "--mpi=none", "-N2", "-n4", "env", "-u", "SLURM_STEP_ID", "-u", "SLURM_STEPID"]
        process = self.launch(*launcher, BINARY, *COLLECTIVES, *self.new_out(), exit_code=2)
        self.assert_refused(process, "4 separate worlds of one rank", "srun --mpi=pmix")

    def test_a_bare_run_in_a_job_of_several_tasks_warns(self):
        self.assertIn("in a Slurm job of 4 tasks", self.launch("salloc", "-n4", BINARY, "devices").stderr)

    def test_a_bare_run_in_an_interactive_step_works(self):
        self.assertIn("cpu", self.launch("srun", "-n1", "env", "SLURM_PTY_PORT=1", BINARY, "devices").stdout)

    def test_another_binary_stops_the_run(self):
        other = shutil.copy(BINARY, self.folder)
        with open(other, "ab") as file:
            file.write(b"\0")

        def test(launcher):
            command = on_rank(2, f'shift; set -- {other} "$@"', BINARY, *COLLECTIVES, *self.new_out())
            self.assert_refused(
                self.launch(*launcher, *command, exit_code=2), "another rankbench binary", "rank 2 on n2"
            )

        self.each_launcher(test)

    def test_other_arguments_stop_the_run_even_if_they_are_bad(self):
        for extra in ("--seed 7", "--bogus"):
            command = on_rank(3, f'set -- "$@" {extra}', BINARY, *COLLECTIVES, *self.new_out())
            self.assert_refused(self.launch(*SRUN, *command, exit_code=2), "other arguments", "rank 3 on n2", extra)

    def test_other_nccl_settings_warn(self):
        command = on_rank(2, "export NCCL_ALGO=Ring NCCL_DEBUG_FILE=own", BINARY, *COLLECTIVES, *self.new_out())
        warning = "ranks differ: NCCL_ALGO is Ring for rank 2 on n2, and unset for most"
        process = self.launch(*MPIRUN, *command)
        self.assertIn(warning, process.stderr)
        self.assertNotIn("NCCL_DEBUG_FILE", process.stderr)
        self.assertIn(warning, " ".join(self.saved_run()["run"]["notices"]))


class InputFiles(ClusterTest):
    def on_first_host(self, source, name):
        """Returns the path under which n1 alone has the copy."""
        (CLUSTER / "local.n1").mkdir(exist_ok=True)
        (shutil.copytree if source.is_dir() else shutil.copy)(source, CLUSTER / "local.n1" / name)
        return CLUSTER / "local" / name

    def checkpoint(self):
        return min(ROOT.glob("tests/fixtures/**/model.safetensors")).parent

    def test_only_rank_0_needs_them_and_the_output_folder(self):
        config = self.on_first_host(self.checkpoint() / "config.json", "mine.json")
        link = self.on_first_host(ROOT / "results/published/cpu/run", "link")
        arguments = ["decode", "--model", config, "--link", link, "--arms", "tp1:bf16,tp2:bf16", "--context", "8"]
        out = CLUSTER / "local/run"
        run = json.loads(self.launch(*SRUN, BINARY, *arguments, *QUICK, "--json", "--out", out).stdout)
        passed = {rank for record in run["results"] if record["status"] == "ok" for rank in record["ranks"]}
        self.assertEqual(passed, {0, 1, 2, 3})
        self.assertIn("/mine/", run["results"][0]["case"])
        self.assertEqual([path.parent.parent.name for path in CLUSTER.glob("local.*/run/run.json")], ["local.n1"])

    def test_weights_that_a_host_lacks_are_never_replaced_by_synthetic_ones(self):
        folder = self.on_first_host(self.checkpoint(), "weights")
        process = self.launch(*SRUN, BINARY, "decode", "--model", folder, *QUICK, *self.new_out(), exit_code=2)
        self.assertRegex(process.stderr, "rank 2 on n2: cannot load the weights .* every host needs the folder")
