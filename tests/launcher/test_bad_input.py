from launch import LaunchTest

REFUSALS = [
    ([], "name a command"),
    (["walk"], "unknown command 'walk'"),
    (["run", "--tri", "3"], "--tri"),
    (["run", "extra"], "unexpected argument 'extra'"),
    (["run", "--out"], "--out"),
    (["run", "--out", "--json"], "--out"),
    (["run", "--out", ""], "--out needs a value"),
    (["run", "--seed", "1", "--seed", "2"], "twice"),
    (["run", "--suite", "matvec,gem"], "unknown suite 'gem'"),
    (["run", "--suite", "matvec", "--model", "gpt-5"], "unknown model 'gpt-5'"),
    (["run", "--filter", "nothing"], "matches no case"),
    (["run", "--filter", "("], "not a regular expression"),
    (["run", "--trials", "0"], "--trials takes a whole number from 1"),
    (["run", "--trials", "2.5"], "--trials takes"),
    (["run", "--warmup", "-1"], "--warmup takes"),
    (["run", "--seed", "-1"], "--seed takes"),
    (["run", "--timeout", "nan"], "--timeout takes"),
    (["run", "--device", "tpu"], "--device takes"),
    (["run", "--device", "cuda"], "there is no GPU"),
    (["run", "--inject", "corrupt@2"], "names rank 2"),
    (["run", "--inject", "melt@0"], "--inject takes"),
    (["run", "--inject", "slow@0:0.5"], "factor above 1"),
    (["run", "--out", "/proc/none"], "cannot write the run to '/proc/none'"),
    (["run", "--out", "/dev/null"], "cannot write the run"),
    (["run", "--shapes", "64x2880", "--formats", "q4_k"], "q4_k needs a multiple of 256 columns, not 2880"),
    (["run", "--moe-shapes", "8x2x64x48", "--moe-formats", "mxfp4"], "mxfp4 needs a multiple of 32 columns, not 48"),
    (["run", "--shapes", "64x0"], "--shapes takes ROWS"),
    (["run", "--shapes", "16000000x1000000", "--formats", "f32"], "needs 64.0 TB"),
    (["run", "--formats", "q2_k"], "unknown format 'q2_k'"),
    (["run", "--tokens", "17"], "--tokens takes"),
    (["run", "--moe-shapes", "2x4x64x64"], "more experts than it has"),
    (["compare", "a"], "name two runs"),
    (["decode", "--steps", "0"], "--steps takes"),
    (["decode", "--context", "-5"], "--context takes"),
    (["decode", "--batch", "1,513"], "--batch takes a whole number from 1 to 512"),
    (["model", "tiny-moe", "--gpu-memory", "80"], "--gpu-memory takes a size with its unit"),
    (["decode", "--context", "8,"], "--context takes"),
    (["decode", "--arms", "tp1:bf16", "--fp8-activations"], "is for fp8 arms"),
    (["decode", "--model", "."], "config.json: No such file"),
    (["decode", "--link", "."], "holds no run"),
    (["model"], "name a model"),
    (["model", "tiny-moe", "--arms", "tp3:fp8"], "TP3 does not divide"),
    (["decode", "--link", "usb"], "unknown link 'usb'"),
    (["decode", "--arms", "tp1:fp8,tp3:bf16"], "TP3 does not divide tiny-moe"),
    (["report"], "name a run"),
    (["report", "missing"], "cannot read missing"),
    (["report", ".", "--format", "pdf"], "--format takes"),
]


class BadInput(LaunchTest):
    def assert_refused(self, process, cause):
        self.assertEqual(process.returncode, 2, process.stderr)
        self.assertEqual(process.stdout, "")
        (message,) = [line for line in self.messages(process) if "more ranks than processors" not in line]
        self.assertIn(cause, message)

    def test_gets_one_message_and_exit_2_before_anything_runs(self):
        for arguments, cause in REFUSALS:
            with self.subTest(arguments):
                self.assert_refused(self.launch(*arguments, ranks=2), cause)
                self.assertEqual(list(self.folder.iterdir()), [])

    def test_a_model_that_fits_in_no_arm_is_refused(self):
        with open("/proc/meminfo") as facts:
            if int(facts.readline().split()[1]) * 1024 > 4 * 23e9:
                self.skipTest("this machine has room for gpt-oss-20b")
        process = self.launch("run", "--model", "gpt-oss-20b", "--context", "131072", ranks=4)
        self.assert_refused(process, "no arm of gpt-oss-20b fits in memory: tp1:fp8 needs 25.")

    def test_a_used_folder_is_left_as_it_is(self):
        self.measure("run", "--filter", "f32/8192$")
        before = {path: path.read_bytes() for path in self.out.iterdir()}
        self.assert_refused(self.launch("run", "--out", self.out, ranks=2), "already holds a run")
        self.assertEqual({path: path.read_bytes() for path in self.out.iterdir()}, before)
        (self.out / "run.json").unlink()
        self.assert_refused(self.launch("run", "--out", self.out, ranks=2), "already holds a run")
