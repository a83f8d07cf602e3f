"""`rankbench collective`, as a user of nccl-tests runs it."""

import json
import os
import random
import re
import signal
import subprocess
from pathlib import Path

from launch import BINARY, LaunchTest

NAMES = [
    "all_reduce",
    "all_gather",
    "reduce_scatter",
    "alltoall",
    "broadcast",
    "reduce",
    "sendrecv",
    "gather",
    "scatter",
]
WHOLE_BUFFER = {"all_reduce", "broadcast", "reduce", "sendrecv"}
SMALL = ["-b", "1K", "-e", "4K", "-f", "4", "-n", "3"]


def rows(text):
    return [line.split() for line in text.splitlines() if not line.startswith("#")]


def bus_factor(name, ranks):
    if name == "all_reduce":
        return 2 * (ranks - 1) / ranks
    return 1 if name in WHOLE_BUFFER else (ranks - 1) / ranks


class CollectiveTest(LaunchTest):
    def sweep(self, *arguments, ranks=2, exit_code=0, **options):
        """Returns standard output and run.json."""
        self.runs += 1
        out = self.folder / f"run{self.runs}"
        process = self.launch("collective", *arguments, "--out", out, ranks=ranks, **options)
        self.assertEqual(process.returncode, exit_code, process.stdout + process.stderr)
        return process.stdout, json.loads((out / "run.json").read_text())

    def imported(self, table, exit_code=0):
        log = self.folder / f"table{self.runs}.log"
        log.write_text(table)
        process = self.launch("import", log, "--json", "--out", self.folder / f"imported{self.runs}")
        self.assertEqual(process.returncode, exit_code, process.stderr)
        return json.loads(process.stdout)

    def test_every_collective_has_the_sizes_and_rates_of_nccl_tests_and_imports_back(self):
        for index, name in enumerate(NAMES):
            ranks = 2 + index % 3
            with self.subTest(name):
                table, run = self.sweep(name, "-b8", "-e", "2m", "-f64", "--iters=3", ranks=ranks)
                self.assertRegex(table, r"(?m)^# Out of bounds values : 0 OK\n# Avg bus bandwidth    : [\d.e-]+ $")
                self.assertTrue(table.endswith(f"#\n# Collective test concluded: {name}_perf\n"))
                shares = 1 if name in WHOLE_BUFFER else ranks
                counts = [size // 4 if shares == 1 else size // shares // 16 * 4 for size in (8, 512, 32768, 2**21)]
                self.assertEqual([row[:2] for row in rows(table)], [[str(4 * n * shares), str(n)] for n in counts])
                for half in (rows(table)[-1][5:9], rows(table)[-1][9:]):
                    time, algbw, busbw, wrong = map(float, half)
                    self.assertAlmostEqual(algbw, 4 * counts[-1] * shares / time / 1e3, delta=0.006 + algbw / 1e3)
                    self.assertAlmostEqual(busbw, algbw * bus_factor(name, ranks), delta=0.013)
                    self.assertEqual(wrong, 0)
                average = sum(record["metrics"].get("busbw", 0) for record in run["results"]) / 8e9
                self.assertAlmostEqual(float(re.search(r"bandwidth +: (\S+)", table)[1]) / average, 1, places=4)
                self.assert_imports_back(table, run)

    def assert_imports_back(self, table, run):
        back = self.imported(table)
        self.assertEqual({rank["device"]["kind"] for rank in back["ranks"]}, {"cpu"})
        for own, read in zip(run["results"], back["results"], strict=True):
            for key in ("case", "provider", "ranks", "attempt", "status"):
                self.assertEqual(own[key], read[key])
            del read["params"]["source"]
            self.assertLessEqual(read["params"].items(), own["params"].items())
            if own["status"] == "ok":
                self.assertEqual((own["params"]["method"], own["check"]["method"]), ("nccl-tests", "bit-exact"))
                median = own["seconds"]["median"]
                self.assertAlmostEqual(read["seconds"]["median"], median, delta=5.1e-9 + median * 5e-5)
                for rate in ("algbw", "busbw"):
                    self.assertAlmostEqual(read["metrics"][rate], own["metrics"][rate], delta=1e7)

    def test_defaults_a_link_for_a_name_and_no_folder_without_out(self):
        program = Path(BINARY).with_name("sendrecv_perf_mpi")
        command = ["mpirun", "-np", "2", "--oversubscribe", "--bind-to", "none", program, "--device", "cpu", "-g1"]
        table = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=300, check=True).stdout
        self.assertIn(
            "# nThread 1 nGpus 1 minBytes 33554432 maxBytes 33554432 step: 1048576(bytes) warmup iters: 1 iters: 20 "
            "agg iters: 1 validation: 1 graph: 0 unalign: 0\n",
            table,
        )
        self.assertEqual([row[:5] for row in rows(table)], [["33554432", "8388608", "float", "sum", "-1"]])
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_random_command_lines_in_every_spelling(self):
        chance = random.Random(6)
        for _ in range(8):
            graphs = chance.choice([0, 0, 1, 3])
            values = {
                ("b", "minbytes"): 256,
                ("e", "maxbytes"): "0.75K",
                ("i", "stepbytes"): 256,
                ("n", "iters"): chance.randint(1, 5),
                ("w", "warmup_iters"): chance.randint(0, 2),
                ("m", "agg_iters"): chance.randint(1, 3),
                ("N", "run_cycles"): chance.randint(1, 2),
                ("c", "check"): chance.randint(0, 2),
                ("o", "op"): chance.choice(["sum", "prod", "max", "min", "avg", "mulsum"]),
                ("d", "datatype"): chance.choice(["int8", "uint64", "half", "double", "bfloat16", "f8e4m3"]),
                ("r", "root"): chance.randint(0, 1),
                ("a", "average"): chance.randint(0, 3),
                ("z", "blocking"): 0 if graphs else chance.randint(0, 3),
                ("G", "cudagraph"): graphs,
                ("T", "timeout"): chance.choice([0, 100]),
                ("R", "local_register"): chance.randint(0, 2),
                ("t", "nthreads"): 1,
            }
            spellings = [
                chance.choice(
                    [[f"-{letter}", value], [f"-{letter}{value}"], [f"--{name}", value], [f"--{name}={value}"]]
                )
                for (letter, name), value in values.items()
            ]
            spellings.append([chance.choice(NAMES) + chance.choice(["", "_perf", "_perf_mpi"])])
            chance.shuffle(spellings)
            arguments = ["-n", 99, *(word for spelling in spellings for word in spelling)]
            asked = {letter: value for (letter, _), value in values.items()}
            with self.subTest(arguments):
                table, run = self.sweep(*arguments)
                self.assertEqual([row[0] for row in rows(table)], ["256", "512", "768"] * asked["N"])
                cells = {(row[2], row[8], row[12]) for row in rows(table)}
                self.assertEqual(cells, {(asked["d"], *["0" if asked["c"] else "N/A"] * 2)})
                last = run["results"][-1]
                self.assertEqual(last["attempt"], asked["N"])
                self.assertEqual(last["launches_per_sample"], asked["n"] * asked["m"] * max(graphs, 1))
                self.assertEqual(last["check"]["method"], "bit-exact" if asked["c"] else "none")
                self.assertEqual("-R has no effect" in table, asked["R"] > 0)

    def test_all_types_operations_and_roots(self):
        table, run = self.sweep("reduce", "-b", 64, "-e", 64, "-n", 1, "-d", "all", "-o", "all", "-r", -1)
        self.assertEqual(len({tuple(row[2:5]) for row in rows(table)}), 12 * 6 * 2)
        self.assertEqual(run["results"][-1]["case"], "collective/reduce/f8e5m2/64/mulsum/root1/in-place")

    def test_corruption_is_counted_on_a_rank_that_receives_and_on_one_that_only_sends(self):
        for name in ("all_reduce", "gather"):
            table, run = self.sweep(name, *SMALL, "--inject", "corrupt@1", exit_code=1)
            self.assertEqual(rows(table)[0][8:], ["0", "nan", "nan", "nan", "1"])
            self.assertIn("# Out of bounds values : 1 FAILED\n", table)
            self.assertRegex(run["results"][1]["reason"], "rank 1 on .*: 1 element wrong")
            self.assertEqual(self.imported(table, exit_code=1)["results"][1]["status"], "wrong")

    def test_each_group_has_a_result_and_the_slowest_rank_is_named(self):
        table, run = self.sweep(
            "all_reduce", *SMALL, "-a", 3, "--inject", "slow@3:2", ranks=4, environment={"NCCL_TESTS_SPLIT": "MOD 2"}
        )
        self.assertEqual(re.findall(r"Rank +\d Group +(\d)", table), ["0", "1", "0", "1"])
        last = run["results"][-2:]
        self.assertEqual([record["ranks"] for record in last], [[0, 2], [1, 3]])
        slowest = max(record["seconds"]["median"] for record in last)
        self.assertAlmostEqual(float(rows(table)[-1][9]) / 1e6, slowest, delta=5.1e-9 + slowest * 5e-5)
        for record in last:
            metrics = record["metrics"]
            self.assertIn(metrics["slowest_rank"], record["ranks"])
            self.assertEqual(metrics["slowest_rank_seconds"], record["seconds"]["median"])
            spread = [metrics[f"iteration_{name}_seconds"] for name in ("min", "p50", "p90", "p99", "max")]
            self.assertEqual(spread, sorted(spread))
        self.assertRegex(table, r"# The slowest is group \d \(ranks \d, \d\)")

    def test_groups_of_different_sizes_have_their_own_case_names(self):
        _, run = self.sweep("all_gather", "-b1K", "-e1K", "--groups", "pair", ranks=5)
        self.assertEqual(
            [(record["case"], record["ranks"]) for record in run["results"][:2]],
            [("collective/all_gather/f32/1024", [0, 1]), ("collective/all_gather/f32/1008", [2, 3, 4])],
        )

    def test_a_rank_alone_is_never_a_pass(self):
        for ranks, environment in ((None, {}), (3, {"NCCL_TESTS_SPLIT_MASK": "0x2"})):
            table, run = self.sweep("all_reduce", *SMALL, ranks=ranks, environment=environment, exit_code=3)
            self.assertIn("one rank tests no fabric", run["run"]["reason"])
            self.assertNotIn(" OK", table)
            self.assertIn("one rank tests no fabric", self.imported(table, exit_code=3)["results"][-1]["reason"])

    def test_the_least_bandwidth(self):
        for least, exit_code, word in (("0", 0, "OK"), ("1e6", 1, "FAILED")):
            table, run = self.sweep("broadcast", *SMALL, environment={"NCCL_TESTS_MIN_BW": least}, exit_code=exit_code)
            self.assertRegex(table, rf"# Avg bus bandwidth    : \S+ {word}\n")
            self.assertEqual(run["run"]["exit_code"], exit_code)

    def test_a_collective_that_hangs_ends_the_sweep(self):
        table, run = self.sweep("all_reduce", *SMALL, "-T", 3, "--inject", "stall@1", exit_code=3)
        self.assertEqual([record["status"] for record in run["results"]], ["error", "error"])
        self.assertNotIn("Out of bounds", table)

    def test_without_an_end_it_runs_until_a_signal_and_saves_the_run(self):
        command = ["mpirun", "-np", "2", "--oversubscribe", "--bind-to", "none", BINARY, "collective", "alltoall"]
        command += [*SMALL, "-N", "0", "--device", "cpu", "--out", self.folder / "run"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
            table = "".join(process.stdout.readline() for _ in range(30))
            os.kill(int(re.search(r"Pid +(\d+)", table)[1]), signal.SIGTERM)
            self.assertIn("# Incomplete: ", process.stdout.read())
        run = json.loads((self.folder / "run/run.json").read_text())
        self.assertEqual(run["run"]["exit_code"], 3)
        self.assertGreater(run["results"][-1]["attempt"], 5)

    def test_json_replaces_the_table(self):
        text, run = self.sweep("scatter", *SMALL, "--json", "--trials", 3, "--warmup", 0)
        self.assertEqual(json.loads(text), run)
        self.assertEqual(len(run["results"][0]["samples"]), 3)

    def test_refusals(self):
        for arguments, environment, words in (
            ("all_reduce -b 8 -f2 -g 8", {}, "mpirun -np 8 rankbench collective all_reduce -b 8 -f 2"),
            ("reduce -J a.json", {}, "collective reduce --out DIR"),
            ("reduce -u 1", {}, "(--unalign) is not supported"),
            ("", {}, "name a collective"),
            ("hypercube", {}, "'hypercube' cannot be run"),
            ("reduce gather", {}, "unexpected argument 'gather'"),
            ("reduce -q 1", {}, "'-q' is an unknown flag"),
            ("reduce -b", {}, "'-b' needs a value"),
            ("reduce -b 8T", {}, "takes bytes"),
            ("reduce -b 64M", {}, "above -e"),
            ("reduce -b 0 -f 2", {}, "never grows"),
            ("reduce -b 8 -e 8G -i 8", {}, "over 100000 sizes"),
            ("reduce -b 9999G -e 9999G", {}, "does not fit"),
            ("reduce -n 0", {}, "-n (--iters) takes"),
            ("reduce -d float16", {}, "-d (--datatype) takes"),
            ("reduce -o mean", {}, "--op takes"),
            ("reduce -r 1", {}, "a group has only 1 rank"),
            ("reduce -G 2 -z 1", {}, "leave out -z or -G"),
            ("reduce -c 0 --inject corrupt@0", {}, "needs the check"),
            ("reduce", {"NCCL_TESTS_SPLIT": "MOD 0"}, "NCCL_TESTS_SPLIT takes"),
            ("reduce --groups node", {"NCCL_TESTS_SPLIT": "MOD 8"}, "leave one out"),
            ("reduce", {"NCCL_TESTS_MIN_BW": "fast"}, "NCCL_TESTS_MIN_BW takes"),
            ("reduce", {"NCCL_TESTS_DEVICE": "1"}, "CUDA_VISIBLE_DEVICES"),
        ):
            with self.subTest(arguments):
                process = self.launch("collective", *arguments.split(), environment=environment)
                self.assertEqual((process.returncode, process.stdout), (2, ""))
                self.assertIn(words, process.stderr)

    def test_peer_copies_are_skipped_on_cpus(self):
        _, run = self.measure("run", "--suite", "p2p", exit_code=3)
        self.assertEqual({record["reason"] for record in run["results"]}, {"peer copies are between GPUs"})
