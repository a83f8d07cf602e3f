"""nccl-tests' logs as launchers, terminals and web pages leave them. The fixtures are made up."""

import itertools
import json
import random

from launch import ROOT
from test_import import ImportTest, log

LOGS = ROOT / "tests/fixtures/logs"
SECRET = "MADEUPSECRET"


def rates(run):
    """Out of place, in GB/s, by hosts and size."""
    hosts = [rank["host"] for rank in run["ranks"]]
    return {
        (" ".join(sorted({hosts[rank] for rank in record["ranks"]})), record["bytes"]): record["metrics"]["busbw"] / 1e9
        for record in run["results"]
        if record["status"] == "ok" and not record["params"]["in_place"]
    }


def table_of(text):
    return text[text.index("#  size") :]


class Forms(ImportTest):
    def verdict(self, exit_code):
        process = self.launch("judge", self.out, "--json")
        self.assertEqual(process.returncode, exit_code, process.stdout)
        return json.loads(process.stdout)

    def test_labels_colours_and_eaten_hashes(self):
        for name, hosts, gigabytes in (
            ("hydra-labels", "n0 n1", 41),
            ("colour", "n0 n1", 41),
            ("hashes-eaten", "n0", 205),
        ):
            with self.subTest(name):
                _, run = self.take(LOGS / f"{name}.log")
                self.assertEqual((len(run["results"]), rates(run)[hosts, 2 << 30]), (4, gigabytes))
                self.assertEqual({rank["device"]["name"] for rank in run["ranks"]}, {"NVIDIA A100-SXM4-80GB"})

    def test_a_labelled_last_row_is_judged(self):
        self.take(LOGS / "hydra-last-row.log")
        (finding,) = self.verdict(1)["findings"]
        self.assertEqual((finding["case"][:36], finding["measured"]), ("collective/all_reduce/f32/8589934592", 240e9))

    def test_pdsh_gives_each_host_its_own_rows(self):
        _, run = self.take(LOGS / "pdsh-two-nodes.log")
        self.assertEqual((rates(run)["n0", 8 << 30], rates(run)["n1", 8 << 30]), (480, 240))
        self.assertEqual(self.verdict(1)["exclude"], "n1")

    def test_runs_that_are_interleaved_in_any_order_read_as_they_do_apart(self):
        logs = [log((f"n{i}",) * 2, microseconds=10 + i) for i in range(3)]
        expected = rates(self.take(self.write({f"{i}.log": text for i, text in enumerate(logs)}), "--json")[1])
        chance = random.Random(1)
        for label in ("n{}: ", "{}: ", "[{}] ", "[1,{}]<stdout>:", "[pod/test-{}/nccl] ", "worker-{}  | "):
            with self.subTest(label):
                streams = [iter(text.splitlines()) for text in logs]
                order = [i for i, text in enumerate(logs) for _ in text.splitlines()]
                chance.shuffle(order)
                mixed = "".join(f"{label.format(i)}{next(streams[i])}\n" for i in order)
                self.assertEqual(rates(self.take(self.write({"all.log": mixed}))[1]), expected)

    def test_a_host_that_fails_before_its_header_does_not_fail_another(self):
        lines = [f"n1: {line}\n" for line in log().splitlines()]
        lines.insert(6, "n2: n2: Test CUDA failure common.cu:891 'no CUDA-capable device is detected'\n")
        _, run = self.take(self.write({"all.log": "".join(lines)}), exit_code=3)
        self.assertEqual({record["status"] for record in run["results"]}, {"ok"})
        self.assertIn("n2: Test CUDA failure", run["run"]["reason"])

    def test_a_prefix_that_changes_on_every_line_is_no_host(self):
        expected = rates(self.take(self.write({"a.log": log()}))[1])
        for label in ("{}: ", "[12:00:{:02}] ", "[{}.5s] "):
            numbered = "".join(f"{label.format(n)}{line}\n" for n, line in enumerate(log().splitlines(), 10))
            self.assertEqual(rates(self.take(self.write({"a.log": numbered}))[1]), expected, label)

    def test_a_table_alone_keeps_its_rates_and_blames_no_host(self):
        _, run = self.take(LOGS / "table-only-all_reduce.log", exit_code=1)
        self.assertEqual(rates(run), {("(unknown)", 2 << 30): 41})
        verdict = self.verdict(1)
        self.assertEqual((verdict["exclude"], verdict["findings"][0]["rule"]), ("", "wrong"))

    def test_tables_in_a_markdown_page(self):
        table = table_of(log(("n1",) * 4))
        expected = [record["metrics"] for record in self.take(self.write({"a.log": log(("n1",) * 4)}))[1]["results"]]
        bars = "".join(f"| {' | '.join(line.lstrip('#').split())} |\n" for line in table.splitlines()[:-1])
        for body in (
            f"```text\n{table}```\n",
            "".join(f"> {line}\n" for line in table.splitlines()),
            bars + table.splitlines()[-1],
        ):
            page = f"# Our cluster\n\nWe ran `./build/all_reduce_perf -b 1K`:\n\n{body}\nIt looks fine.\n"
            _, run = self.take(self.write({"notes.md": page}) / "notes.md")
            for record, metrics in zip(run["results"], expected, strict=True):
                self.assertAlmostEqual(record["metrics"]["busbw"] / metrics["busbw"], 1, places=3)
            self.assertIn("no rank lines", self.verdict(3)["missing"][0])
        self.assertIn("no timed all-reduce", self.launch("decode", "--link", self.out).stderr)

    def test_a_table_that_names_no_collective_does_not_cost_the_other_logs(self):
        _, run = self.take(self.write({"a.log": log(), "notes.md": table_of(log())}), exit_code=3)
        self.assertEqual(len(run["results"]), 16)
        self.assertIn("--collective", run["run"]["reason"])

    def test_the_collective_may_come_from_a_folder_or_a_name_with_mpi(self):
        unnamed = log().split("\n", 1)[1]
        folder = self.write({"allreduce/week 2/job1.out": unnamed, "job2.out": unnamed})
        for arguments in (
            [folder / "allreduce"],
            [folder / "allreduce/week 2/job1.out", "--collective", "all_reduce_perf_mpi"],
            [self.write({"x.out": "+ srun /opt/all_reduce_perf_mpi -b 1K\n" + unnamed})],
        ):
            self.assertEqual(self.take(*arguments)[1]["results"][0]["params"]["collective"], "all_reduce")


class Secrets(ImportTest):
    def assert_nowhere(self, process):
        texts = [process.stdout, process.stderr, self.launch("judge", self.out).stdout]
        texts += [path.read_text() for path in self.out.iterdir()]
        self.assertEqual([text for text in texts if SECRET in text], [])

    def test_no_line_of_a_log_brings_one(self):
        cut = log()[: log().index("# Out of")]
        lines = [
            f"slurm_script: line 9:  4242 Killed  mpirun -x HF_TOKEN='a {SECRET}' ./all_reduce_perf",
            f"[1]+  Segmentation fault  ./run.sh {SECRET}",
            f"error: Command '['curl', '-u', 'me:{SECRET}']' died with <Signals.SIGKILL: 9>",
            f"srun: error: cannot read https://me:{SECRET}@example.org/image",
            f"n1:7:9 [0] NCCL WARN plugin: no answer from https://example.org/a?sig={SECRET}",
            f"4242 4241 mpirun -x WANDB={SECRET} ./all_reduce_perf",
            f"n1: Test NCCL failure, with --password {SECRET}",
            f"+ echo test timeout {SECRET}",
        ]
        for line, text in itertools.product(lines, (cut, cut[: cut.index("#  Rank")])):
            with self.subTest(line):
                self.assert_nowhere(self.take(self.write({"a.log": f"{text}{line}\n"}), exit_code=3)[0])

    def test_a_kill_is_still_told_and_a_traced_command_is_no_error(self):
        process, run = self.take(LOGS / "secret-killed.log", exit_code=3)
        self.assert_nowhere(process)
        self.assertIn("line 12 says 'killed'", run["results"][-1]["reason"])
        process, run = self.take(LOGS / "secret-set-x.log", exit_code=3)
        self.assert_nowhere(process)
        self.assertEqual(run["verdict"]["findings"], [])

    def test_settings_keep_all_but_their_secrets(self):
        plain = {"NCCL_IB_PKEY": "2", "NCCL_PAT_ENABLE": "0", "NCCL_IB_HCA": "=mlx5_0:1", "NCCL_COMM_ID": "n1:2000"}
        secret = {"NCCL_PLUGIN_TOKEN": SECRET, "NCCL_APIKEY": SECRET, "NCCL_SINK": f"https://me:{SECRET}@example.org/a"}
        process, run = self.measure("run", "--filter", "router/64", ranks=None, environment=plain | secret)
        self.assert_nowhere(process)
        recorded = run["ranks"][0]["environment"]
        self.assertLessEqual(plain.items(), recorded.items())
        self.assertEqual(recorded["NCCL_SINK"], "https://(hidden)@example.org/a")

    def test_a_run_that_was_saved_with_one_does_not_show_it(self):
        _, run = self.take(LOGS / "secret-killed.log", exit_code=3)
        del run["verdict"]
        run["results"][-1]["reason"] = f"4242 Killed HF_TOKEN={SECRET} mpirun"
        run["ranks"][0]["environment"] = {"NCCL_TOKEN": SECRET}
        (self.out / "run.json").write_text(json.dumps(run))
        for name in ("text", "json", "html", "markdown", "csv"):
            self.assertNotIn(SECRET, self.launch("report", self.out, "--format", name).stdout)
