import gzip
import json
import os

from launch import ROOT, LaunchTest, flowed, records


def log(hosts=("n1", "n1"), microseconds=10.0, wrong=0, model="Test GPU"):
    """An all-reduce from 1 KiB to 16 MiB that takes the same time at every size."""
    lines = [
        "# Collective test starting: all_reduce_perf",
        "# nThread 1 nGpus 1 minBytes 1024 maxBytes 16777216 step: 4(factor) warmup iters: 5 iters: 20 validation: 1",
        *(
            f"#  Rank {rank} Group 0 Pid 7 on {host} device {rank} [0x1{rank}] {model}"
            for rank, host in enumerate(hosts)
        ),
        "#  size count type redop root time algbw busbw #wrong time algbw busbw #wrong",
    ]
    for size in (1024 * 4**step for step in range(8)):
        algbw = size / microseconds / 1e3
        timing = f"{microseconds:.2f} {algbw:.2f} {algbw * 2 * (len(hosts) - 1) / len(hosts):.2f} {wrong}"
        lines.append(f"  {size} {size // 4} float sum -1 {timing} {timing}")
    return "\n".join([*lines, f"# Out of bounds values : {wrong} {'FAILED' if wrong else 'OK'}", ""])


def stopped(text):
    return text[: text.index("  4096")]


class ImportTest(LaunchTest):
    def write(self, files):
        """Returns a new folder that holds them."""
        self.runs += 1
        folder = self.folder / f"logs{self.runs}"
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder

    def take(self, *arguments, exit_code=0, **options):
        """Returns the process and its run.json; the run's folder is self.out."""
        self.runs += 1
        self.out = self.folder / f"imported{self.runs}"
        process = self.launch("import", *arguments, "--out", self.out, **options)
        self.assertEqual(process.returncode, exit_code, process.stdout + process.stderr)
        return process, json.loads((self.out / "run.json").read_text())

    def run_of(self, *logs, exit_code=0):
        self.take(self.write({f"{i}.log": text for i, text in enumerate(logs)}), exit_code=exit_code)
        return self.out


class Import(ImportTest):
    def test_files_and_folders_become_one_run_that_report_shows(self):
        folder = self.write({"b.log": log(), "a/b.log": log(microseconds=20), "README": "Logs\n", ".x.log": log()})
        os.mkfifo(folder / "pipe")
        seed = ROOT / "tests/results/fuzz/seeds/all_gather.json"
        process, run = self.take(folder, folder / "b.log", seed, ranks=2)
        repeats = [(r["attempt"], r["params"]["source"]) for r in records(run, "f32/1024/in-place")]
        self.assertEqual(repeats, [(1, "a/b.log"), (2, "b.log")])
        self.assertEqual(len(records(run, "all_gather")), 4)
        self.assertIn("README is left out: it is not an nccl-tests log", process.stderr)
        self.assertNotIn("secret", "".join(path.read_text() for path in self.out.iterdir()))
        self.assertIn("imported", process.stdout)
        for saved in (self.out, self.out / "journal.jsonl"):
            self.assertEqual(self.launch("report", saved).stdout, process.stdout)

    def test_the_exit_code_is_that_of_the_logs(self):
        self.run_of(log(), log(wrong=3), exit_code=1)
        self.run_of(log(), stopped(log()), exit_code=3)
        for never_started in ("", "srun: error: no such partition\n"):
            run = self.run_of(log(), never_started, exit_code=3)
            self.assertIn("1.log gives no result", self.launch("report", run).stdout)

    def test_a_log_reads_the_same_however_it_was_saved(self):
        text = log()
        expected = self.take(self.write({"a.log": text}))[1]["results"]
        for variant in (
            "\ufeff" + text,
            text.replace("\n", "\r\n"),
            text.replace("\n", "\r"),
            "\n" + text.replace("\n", " \n\n"),
            text.upper(),
            text.replace(" ", "\t"),
            text.replace(" ", "\u00a0"),
            "".join(f"2026-01-02T03:04:05Z {line}\n" for line in text.splitlines()),
        ):
            self.assertEqual(self.take(self.write({"a.log": variant}))[1]["results"], expected, variant)

    def test_bad_input_is_named_and_writes_nothing(self):
        unnamed = log().split("\n", 1)[1]
        folder = self.write(
            {
                "a.log": log(),
                "b.txt": "Hi\n",
                "c.log": log().encode("utf-16"),
                "d.gz": gzip.compress(b"a"),
                "e": unnamed,
            }
        )
        with open(folder / "f.log", "wb") as file:
            file.truncate(257 << 20)
        for arguments, cause in (
            ([folder / "a.log", folder / "b.txt"], "b.txt: it is not an nccl-tests log"),
            ([folder / "c.log"], "c.log: it is UTF-16"),
            ([folder / "d.gz"], "d.gz: it is compressed"),
            ([folder / "e"], "e: the collective is ambiguous"),
            ([folder / "e", "--collective", "alltoall"], "cannot be alltoall"),
            ([folder / "e", "--collective", "barrier"], "--collective takes one of all_reduce"),
            ([folder / "f.log"], "f.log: it is over the limit of 256 MiB"),
            (["missing.log"], "missing.log: No such file"),
            ([self.write({"notes": "Hi\n"})], "found no nccl-tests log"),
            ([], "name the nccl-tests logs"),
        ):
            process = self.launch("import", *arguments, "--out", "refused")
            self.assertEqual((process.returncode, process.stdout), (2, ""), cause)
            self.assertIn(cause, process.stderr)
            self.assertFalse((self.folder / "refused").exists())
        self.take(folder / "e", "--collective", "all_reduce_perf")
        self.assertIn("already holds a run", self.launch("import", folder / "a.log", "--out", self.out).stderr)

    def test_log_text_cannot_steer_the_terminal(self):
        text = stopped(log(hosts=("\x1b[2Jn1", "n2"), model="\x1b]0;x\x07")) + "n2: Test NCCL failure \x1b[31m\n"
        process, _ = self.take(self.write({"\x1b[1m.log": text, "\x1b[2m": "Hi"}), exit_code=3)
        self.assertIn("Test NCCL failure (?[1m.log", flowed(process.stdout))
        self.assertNotIn("\x1b", process.stdout + process.stderr)

    def test_compare_sets_like_groups_side_by_side(self):
        wide = ("n1", "n1", "n2", "n2")
        base = self.run_of(log(), log(wide, 100))
        more_wide_runs = self.run_of(log(), log(wide, 100), log(wide, 100), stopped(log(wide, 100)), exit_code=3)
        same = self.launch("compare", base, more_wide_runs)
        self.assertEqual(same.returncode, 3, same.stdout)
        self.assertRegex(same.stdout, r"16777216 \(4 ranks on 2 nodes\).*error 1/3.*NOW ERROR")
        slower = self.launch("compare", base, self.run_of(log(microseconds=12)))
        self.assertEqual(slower.returncode, 1)
        self.assertRegex(slower.stdout, r"1024 \(2 ranks on 1 node\).*\+20.0%.*SLOWER")
        self.assertRegex(slower.stdout, r"1024 \(4 ranks on 2 nodes\).*only in base")

    def test_decode_takes_its_link_from_an_import(self):
        slow_maximum = log(microseconds=900).replace(" sum ", " max ")
        link = self.run_of(log(microseconds=500), slow_maximum, log(("n1", "n2"), 7000))
        process, run = self.measure("decode", "--link", link, ranks=None)
        (step,) = (record for record in records(run, "decode/") if record["basis"] == "projected")
        waited = step["seconds"]["median"] - step["metrics"]["compute_seconds"]
        self.assertAlmostEqual(waited / step["metrics"]["collectives_per_token"], 500e-6)
        self.assertIn("imported nccl-tests logs on Test GPU", flowed(process.stdout))
        mixed = self.launch("decode", "--link", self.run_of(log(), log(model="Other GPU")))
        self.assertEqual(mixed.returncode, 2)
        self.assertIn("both Other GPU and Test GPU", mixed.stderr)
