"""RANKBENCH_TORCH_PYTHON is an interpreter with the `peer` group. RANKBENCH_TORCH_COMPILE adds a slow test."""

import importlib.util
import json
import math
import os
import random
import re
import shutil
import subprocess
import sys
import unittest

import run_schema
from launch import BINARY, ROOT, LaunchTest
from peer.cases import add_models, cases_of, tokenizer_case, training_records
from peer.run_file import PeerRun, checked, read_run, record_like, timed, untimed
from peer.worker import Worker, WorkerError

PYTHON = os.environ.get("RANKBENCH_TORCH_PYTHON") or (importlib.util.find_spec("torch") and sys.executable)
PUBLISHED = ROOT / "results/published/h100/pytorch/rankbench"
CHECKPOINTS = ROOT / "tests/fixtures/checkpoints"
ANY = re.compile("")

BYTE_TOKENIZER = """
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
letters = pre_tokenizers.ByteLevel.alphabet()
tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(letters)}, []))
tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
tokenizer.save("Bytes/tokenizer.json")
"""


class PeerTest(LaunchTest):
    def peer(self, *arguments, python=(sys.executable,)):
        command = [*python, "-B", ROOT / "tools/torch_peer.py", "--out", "peer", "--rankbench", BINARY, *arguments]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)

    def written(self):
        run = read_run(self.folder / "peer")
        run_schema.validate(run)
        return run


class WithoutTorch(PeerTest):
    def test_takes_each_one_gpu_bf16_case_once_with_its_name_and_work(self):
        ours = read_run(PUBLISHED)["results"]
        cases = cases_of(ours + ours, "torch-eager", re.compile("b1-"))
        add_models(cases, BINARY, None)
        names = [f"{suite}/llama-3.1-8b/tp1-bf16/b1-c512" for suite in ("decode", "prefill")]
        self.assertEqual([case.record["case"] for case in cases], names)
        self.assertEqual((cases[0].samples, cases[0].record["flops"]), (128, 15009849344))
        self.assertEqual(cases[0].model["parameters"], 8030261248)

    def test_each_bf16_prefill_gives_a_train_case_of_its_size(self):
        (case,) = cases_of(training_records(read_run(PUBLISHED)["results"]), "torch-eager", re.compile("b1-"))
        add_models([case], BINARY, None)
        self.assertEqual((case.record["case"], case.skip_reason), ("train/llama-3.1-8b/tp1-bf16/b1-c512", ""))
        self.assertEqual(case.record["flops"], 3 * 512 * 15009849344)

    def test_skips_a_step_over_several_ranks_and_says_whose_the_tokenizer_is(self):
        step = {"case": "stack/train/1x16x1", "suite": "stack", "provider": "native", "status": "ok", "params": {}}
        self.assertIn("over 2 ranks", cases_of([step | {"ranks": [0, 1]}], "torch", ANY)[0].skip_reason)
        self.assertIn("--tokenizer", tokenizer_case(None).skip_reason)
        cached = self.folder / "models--Some--Model 2/snapshots/abc"
        cached.mkdir(parents=True)
        (cached / "tokenizer.json").touch()
        record = tokenizer_case(cached).record
        self.assertEqual((record["case"], record["params"]["tokenizer"]), ("tokenizer/encode/model-2", "Some/Model 2"))

    def test_the_run_opens_after_every_case_and_compare_joins_it(self):
        ours = read_run(PUBLISHED)
        cases = cases_of(ours["results"], "torch-eager", re.compile("b1-|8x512"))
        good = checked("f32", {"a": 0.01}, 0.1) | timed([1.0]) | {"metrics": {"peak_memory_bytes": 2e10}}
        results = [good, untimed("skipped", "no"), untimed("error", "oh"), checked("f32", {"a": 0, "b": math.nan}, 1)]
        run = PeerRun(self.folder / "peer", "torch_peer", ours, len(results))
        run.begin({"kind": "cuda", "name": "H100"}, {"torch": "2"})
        for case, result, outcome in zip(cases, results, ["incomplete"] * 3 + ["fail"], strict=True):
            run.add(record_like(case.record, "torch-eager") | result)
            self.assertEqual(self.written()["run"]["outcome"], outcome)
            self.assertIn("(torch-eager)", self.launch("report", "peer").stdout)
        text = self.launch("compare", "peer", PUBLISHED).stdout
        self.assertRegex(text, r"decode/llama-3.1-8b/tp1-bf16/b1-c512 +torch-eager +1.00 s .* native +5.07 ms")
        self.assertRegex(text, r"b1-c512 +20.0 GB +16.2 GB")
        with self.assertRaisesRegex(ValueError, "already holds a run"):
            PeerRun(self.folder / "peer", "torch_peer", ours, 1)

    def test_percentiles_are_in_order(self):
        generator = random.Random(1)
        for count in range(1, 40):
            seconds = timed([generator.randint(1, 99) for _ in range(count)])["seconds"]
            ordered = [seconds[key] for key in ("min", "median", "p90", "p99", "max")]
            self.assertEqual(ordered, sorted(ordered))

    def test_a_worker_that_raises_dies_or_hangs_is_replaced(self):
        worker = Worker("builtins")
        self.addCleanup(worker.close)
        for seconds, call, cause in [
            (60, ("int", "x"), "ValueError: invalid literal"),
            (60, ("exec", "import os; os._exit(9)"), "ended with status 9"),
            (0.1, ("exec", "import time; time.sleep(60)"), "no result within 0.1 s"),
        ]:
            with self.assertRaisesRegex(WorkerError, cause):
                worker.call(seconds, *call)
            self.assertEqual(worker.call(60, "abs", -3), 3)

    def test_names_the_cause_of_bad_input_and_writes_nothing(self):
        (self.folder / "cut.json").write_text('{"schema"')
        renamed = (PUBLISHED / "run.json").read_text().replace("llama-3.1-8b", "my-model").replace("\n", "\r\n")
        (self.folder / "mine.json").write_text(renamed, encoding="utf-8-sig")
        for arguments, cause in [
            (["cut.json"], "not a rankbench run"),
            (["mine.json"], "Give --model"),
            ([PUBLISHED, "--model", "qwen3-8b"], "--model is qwen3-8b"),
            ([PUBLISHED, "--filter", "fp8"], "no matching"),
            ([PUBLISHED, "--filter", "("], "not a regular expression"),
            ([PUBLISHED, "--tokenizer", "."], "no tokenizer.json"),
            ([PUBLISHED, "--rankbench", "./absent"], "cannot start ./absent"),
            ([PUBLISHED, "--timeout", "nan"], "--timeout"),
            ([PUBLISHED], "No module named 'torch'"),
        ]:
            process = self.peer(*arguments, python=(sys.executable, "-S"))
            self.assertEqual(process.returncode, 2, arguments)
            self.assertIn(cause, process.stderr)
            self.assertFalse((self.folder / "peer").exists())


@unittest.skipUnless(PYTHON, "needs PyTorch")
class WithTorch(PeerTest):
    def follow(self, model, *options):
        """Returns the peer's process and records."""
        flags = ["--model", model, "--arms", "tp1:bf16", "--batch", "2", "--context", "20", "--stack-shapes", "3x32x4"]
        self.measure("run", "--suite", "decode,prefill,stack", *flags, ranks=None)
        return self.peer(self.out, "--model", model, *options, python=[PYTHON]), self.written()["results"]

    def make_tokenizer(self):
        (self.folder / "Bytes").mkdir()
        subprocess.run([PYTHON, "-c", BYTE_TOKENIZER], cwd=self.folder, check=True)
        return "Bytes"

    def test_runs_every_case_for_compare(self):
        process, results = self.follow(CHECKPOINTS / "mistral", "--mode", "eager", "--tokenizer", self.make_tokenizer())
        self.assertEqual(process.returncode, 0, process.stdout + process.stderr)
        self.assertEqual([record["status"] for record in results], ["ok"] * 6)
        self.assertEqual((results[-1]["params"]["tokenizer"], results[0]["params"]["weights"]), ("Bytes", "checkpoint"))
        self.assertEqual(results[-1]["params"]["tokens"], results[-1]["bytes"])
        text = self.launch("compare", "peer", self.out).stdout
        self.assertIn("Geometric mean speedup over 4 cases", text)
        self.assertRegex(text, r"peak memory(.*\n)+stack/train/3x32x4")

    def test_attention_is_checked_and_compared_under_our_names(self):
        self.measure("run", "--suite", "attention", ranks=None)
        process = self.peer(self.out, "--filter", "^attention", python=[PYTHON])
        self.assertEqual(process.returncode, 0, process.stdout + process.stderr)
        self.assertIn("Geometric mean speedup over 4 cases", self.launch("compare", "peer", self.out).stdout)
        shutil.rmtree(self.folder / "peer")
        self.peer(self.out, "--filter", "^attention", "--inject", "corrupt", python=[PYTHON])
        self.assertEqual([record["status"] for record in self.written()["results"]], ["wrong"] * 4)

    def test_every_check_catches_the_drill(self):
        shutil.copy(CHECKPOINTS / "gpt-oss/config.json", self.folder / "mine.json")
        options = ["--mode", "eager", "--tokenizer", self.make_tokenizer(), "--inject", "corrupt"]
        process, results = self.follow("mine.json", *options)
        self.assertEqual(process.returncode, 1, process.stderr)
        self.assertEqual([record["status"] for record in results], ["wrong"] * 4 + ["skipped", "wrong"])
        self.assertIn("experts", results[4]["reason"])

    def test_the_check_of_a_models_training_step_catches_the_drill(self):
        process, results = self.follow("tiny-dense", "--mode", "eager", "--filter", "^train", "--inject", "corrupt")
        self.assertEqual((process.returncode, [record["status"] for record in results]), (1, ["wrong"]))
        self.assertIn("gradient of", results[0]["reason"])

    def test_a_training_step_that_cannot_fit_is_skipped(self):
        run = read_run(PUBLISHED)
        run["ranks"][0]["device"] |= {"kind": "cpu", "processors": 1}
        for record in run["results"]:
            record["params"]["batch"] = 10**6
        (self.folder / "huge.json").write_text(json.dumps(run))
        self.assertEqual(self.peer("huge.json", "--filter", "^train.*b1-", python=[PYTHON]).returncode, 0)
        self.assertRegex(self.written()["results"][0]["reason"], r"training needs at least \d{7}")

    def test_a_case_that_fails_does_not_stop_the_rest(self):
        _, run = self.measure("run", "--suite", "stack", "--stack-shapes", "1x16x1", ranks=None)
        run["results"][0]["params"]["tokens"] = -1
        (self.folder / "edited.json").write_text(json.dumps(run))
        self.assertEqual(self.peer("edited.json", "--mode", "eager", python=[PYTHON]).returncode, 3)
        self.assertEqual([record["status"] for record in self.written()["results"]], ["error", "ok", "skipped"])

    @unittest.skipUnless(os.environ.get("RANKBENCH_TORCH_COMPILE"), "compiling takes minutes on one core")
    def test_compiled_cases_pass_their_checks(self):
        process, results = self.follow("tiny-dense", "--mode", "compiled")
        self.assertEqual(process.returncode, 0, process.stdout + process.stderr)
        self.assertEqual([record["provider"] for record in results if "seconds" in record], ["torch-compiled"] * 5)
