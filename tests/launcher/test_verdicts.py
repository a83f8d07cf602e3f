"""Clusters whose right verdict is known, as an operator would judge them."""

import gzip
import itertools
import json
import random
import re
import shutil

from launch import ROOT, LaunchTest, flowed
from made_up import accept_run, pair_log, scale, untime

LOGS = ROOT / "tests/fixtures/logs"
HOSTS = [f"n{i:02}" for i in range(1, 9)]
BAD, OTHER, MOST = HOSTS[2], HOSTS[0], HOSTS[:5]
PORTS = "at 400 Gb/sec (4X)"
PASS, FAIL, REFUSED, INCOMPLETE = range(4)


def inventory(hosts, **entries):
    return lambda host, _, rank: host in hosts and rank["inventory"].update(entries)


def setting(name, value_of):
    return lambda host, _, rank: rank["environment"].update({name: value_of(host)})


def on_bad_gpu(case, edit):
    return lambda host, gpu, record: (host, gpu) == (BAD, 1) and record["case"].startswith(case) and edit(record)


def bad_network(a, b, _):
    return 0.1 if BAD in (a, b) else 0.73


def bad_node_logs(a, b):
    return 3.6 if BAD in (a, b) else 36


class VerdictTest(LaunchTest):
    def setUp(self):
        super().setUp()
        random.seed(8)

    def new_name(self):
        self.runs += 1
        return f"run{self.runs}"

    def accepted(self, hosts=HOSTS, gpus=range(8), line=400, **changes):
        name = self.new_name() + ".json"
        (self.folder / name).write_text(json.dumps(accept_run(hosts, gpus, line, **changes)))
        return name

    def imported(self, *paths):
        name = self.new_name()
        self.launch("import", *paths, "--out", name)
        return name

    def logs(self, *sweeps, **form):
        """Imports a log for each pair of hosts that a sweep gives GB/s for."""
        folder = self.folder / self.new_name()
        folder.mkdir()
        for (turn, rate), pair in itertools.product(enumerate(sweeps), itertools.combinations(HOSTS, 2)):
            if gigabytes := rate(*pair):
                (folder / f"{turn}-{'-'.join(pair)}.log").write_text(pair_log(pair, gigabytes, **form))
        return self.imported(folder)

    def judge(self, exit_code, *arguments, exclude="", kinds=None):
        process = self.launch("judge", *arguments, "--json")
        self.assertEqual(process.returncode, exit_code, process.stdout + process.stderr)
        if exit_code == REFUSED:
            return process.stderr
        verdict = json.loads(process.stdout)
        self.assertEqual(verdict["exclude"], exclude)
        if kinds is not None:
            self.assertEqual([finding["kind"] for finding in verdict["findings"]], kinds)
        return verdict

    def slow_gpu(self):
        return self.accepted(record=on_bad_gpu("bandwidth/read", lambda record: scale(record, 0.5)))

    def rerun(self, **changes):
        return self.accepted([BAD], day=2, **changes)


class OneRun(VerdictTest):
    def test_healthy_clusters_pass(self):
        half = HOSTS[:4]
        for name, changes in {
            "plain": {},
            "slower ports": {"line": 200},
            "storage ports": {"rank": inventory(HOSTS, infiniband=f"12 active {PORTS}")},
            "a spare port": {"rank": inventory([BAD], infiniband=f"8 active {PORTS}, 1 down")},
            "a newer VBIOS": {"rank": inventory([BAD], vbios="96.00.DA.00.10")},
            "its own interface": {"rank": setting("NCCL_SOCKET_IFNAME", lambda host: f"eth{int(host == BAD)}")},
            "shared PCIe": {"host_copy": 14.2},
            "NVLS off": {"nvlink": 368, "rank": setting("NCCL_NVLS_ENABLE", lambda _: "0")},
            "two NVLink racks": {
                "rail": lambda a, b, _: 10 if (a in half) == (b in half) else 0.73,
                "rank": lambda host, _, rank: rank["inventory"].update(nvlink_domain=f"rack{int(host in half)}"),
            },
        }.items():
            with self.subTest(name):
                self.judge(PASS, self.accepted(**changes))
        self.judge(PASS, self.logs(lambda a, b: 36))

    def test_what_most_nodes_share_is_one_finding_that_excludes_nobody(self):
        for name, changes in {
            "sockets": {"rail": lambda *_: 0.024, "job": 0.01},
            "half rate": {"rail": lambda *_: 0.36, "job": 0.4},
            "one rail": {"rail": lambda a, b, gpu: 0.36 if gpu == 3 else 0.73},
            "all GPUs": {"record": lambda host, gpu, record: scale(record, 0.5)},
            "ECC off": {"rank": inventory(HOSTS, ecc="off")},
            "ECC off on most": {"rank": inventory(MOST, ecc="off")},
            "a port down on most": {"rank": inventory(MOST, infiniband=f"7 active {PORTS}, 1 down")},
        }.items():
            with self.subTest(name):
                self.judge(FAIL, self.accepted(**changes), kinds=["fleet"])

    def test_one_bad_part_excludes_its_host(self):
        self.judge(FAIL, self.slow_gpu(), exclude=BAD)
        self.judge(FAIL, self.accepted(rail=bad_network), exclude=BAD)
        self.judge(FAIL, self.accepted(rail=bad_network, host_copy=14.2), exclude=BAD)
        self.judge(FAIL, self.logs(lambda a, b: 36, bad_node_logs), exclude=BAD)

    def test_three_slow_nodes_of_eight_are_named_though_they_are_in_most_pairs(self):
        slow = set(HOSTS[:3])
        self.judge(FAIL, self.logs(lambda a, b: 18 if slow & {a, b} else 36), exclude="n01,n02,n03", kinds=["node"] * 3)

    def test_logs_need_something_to_be_held_to(self):
        slow = self.logs(lambda a, b: 4.5)
        self.assertIn("--expect-network", self.judge(INCOMPLETE, slow)["missing"][0])
        self.judge(FAIL, slow, "--expect-network", "400Gb/s", kinds=["fleet"])
        self.judge(PASS, slow, "--expect-network", "40 Gbps")
        one_pair = self.logs(lambda a, b: (a, b) == (OTHER, BAD) and 36)
        self.assertIn("--expect-network", self.judge(INCOMPLETE, one_pair)["missing"][0])
        self.judge(PASS, one_pair, "--expect-network", "400Gb/s")
        for rate in ("400", "400GB/s", "3200Gb/s", "0Gb/s"):
            self.assertIn("one GPU's line rate in bits", self.judge(REFUSED, one_pair, "--expect-network", rate))

    def test_a_gpu_position_that_explains_the_bad_links_is_one_finding(self):
        folder = self.folder / "logs"
        folder.mkdir()
        bad = {("n01", "n02"), ("n03", "n04"), ("n05", "n06")}
        for pair in itertools.combinations(HOSTS, 2):
            text = pair_log(pair, 3 if pair in bad else 36)
            (folder / f"{'-'.join(pair)}.log").write_text(text.replace("1b:00", "9d:00", int(pair in bad)))
        (finding,) = self.judge(FAIL, self.imported(folder))["findings"]
        self.assertIn("the GPU at 0000:9d:00 explains it", finding["detail"])

    def test_compare_passes_only_what_it_compared(self):
        healthy = self.accepted()
        skipped = self.accepted(
            only="bandwidth/triad", record=lambda h, g, r: untime(r, status="skipped", reason="no room")
        )
        self.assertEqual(self.launch("compare", healthy, self.accepted()).returncode, PASS)
        self.assertEqual(self.launch("compare", healthy, skipped).returncode, INCOMPLETE)
        slower = self.launch("compare", healthy, self.slow_gpu())
        self.assertEqual(slower.returncode, FAIL)
        self.assertRegex(flowed(slower.stdout), f"bandwidth/read takes [.0-9]+x its own time in the base, on .*{BAD}")


class LaterRuns(VerdictTest):
    def test_a_slow_gpu_is_cleared_only_by_its_own_timed_result(self):
        slow, rerun = self.slow_gpu(), self.rerun()
        (cleared,) = self.judge(PASS, slow, rerun)["cleared"]
        self.assertEqual((cleared["gpus"], cleared["by"]), ([f"GPU-{BAD}-1"], rerun))
        untimed = self.rerun(only="bandwidth/read", record=lambda h, g, record: untime(record, basis="shared"))
        self.judge(FAIL, slow, untimed, exclude=BAD)
        elsewhere = self.accepted(day=2, rank=lambda h, g, rank: rank["device"].update(uuid=f"GPU-elsewhere-{h}-{g}"))
        self.assertIn("another cluster", self.judge(REFUSED, slow, elsewhere))

    def test_a_short_rerun_forgets_neither_heat_nor_corruption(self):
        def hot_hour(host, gpu, record):
            if record["suite"] == "soak":
                record["params"]["seconds"] = record["metrics"]["soaked_seconds"] = 3600
                record["metrics"]["thermal_slowdown_seconds"] = 1900 * ((host, gpu) == (BAD, 1))

        def new_gpu(host, gpu, rank):
            if gpu == 1:
                rank["device"]["uuid"], rank["inventory"]["vbios"] = "GPU-new", "96.00.DA.00.10"

        rerun = self.rerun()
        self.judge(FAIL, self.accepted(record=hot_hour), rerun, exclude=BAD)
        odd = self.accepted(
            record=on_bad_gpu("digest/gemm/bf16", lambda record: record["params"].update(digest="dead"))
        )
        self.judge(FAIL, odd, rerun, exclude=BAD)
        self.judge(PASS, odd, self.rerun(rank=new_gpu))
        wrong = self.accepted(
            record=on_bad_gpu("memory", lambda record: untime(record, status="wrong", reason="17 words"))
        )
        no_room = self.rerun(
            only="memory", record=lambda h, g, record: untime(record, status="error", reason="no room")
        )
        self.judge(FAIL, wrong, no_room, exclude=BAD)

    def test_a_retest_of_one_rail_clears_that_rail_and_no_other(self):
        def with_bad_link(rail):
            return self.accepted(rail=lambda *link: 0.1 if link == (OTHER, BAD, rail) else 0.73)

        visible = setting("CUDA_VISIBLE_DEVICES", lambda _: "1")
        retest = self.accepted([OTHER, BAD], [1], day=2, only="collective/alltoall", rank=visible)
        self.assertEqual(self.judge(PASS, with_bad_link(1), retest)["warnings"], [])
        self.judge(FAIL, with_bad_link(0), retest, kinds=["link"])

    def test_logs_count_in_the_order_given_and_at_a_size_that_would_show_the_fault(self):
        slow = self.logs(bad_node_logs)
        for rate in (3.6, 36):
            small = self.logs(lambda a, b, rate=rate: (a, b) == (OTHER, BAD) and rate, sizes=[1 << 25])
            self.judge(FAIL, slow, small, exclude=BAD)
        self.judge(PASS, slow, self.logs(lambda a, b: (a, b) == (OTHER, BAD) and 36))
        good = self.logs(lambda a, b: 36)
        run = json.loads((self.folder / good / "run.json").read_text())
        run["run"]["started"] = "2099-01-01T00:00:00Z"
        (self.folder / good / "run.json").write_text(json.dumps(run))
        self.judge(FAIL, good, slow, exclude=BAD)
        self.judge(PASS, slow, good)

    def test_a_retests_own_floor_does_not_stand_for_the_line_rate(self):
        slow = self.logs(lambda a, b: 0.4 if (a, b) == (OTHER, BAD) else 4.5)
        retest = self.folder / self.logs(lambda a, b: (a, b) == (OTHER, BAD) and 4.5) / "run.json"
        plan = {"cases": [], "floors": {f"collective/alltoall/f32/{1 << 30}": 4e9}}
        retest.write_text(json.dumps(json.loads(retest.read_text()) | {"plan": plan}))
        self.judge(PASS, retest)
        self.assertEqual(len(self.judge(INCOMPLETE, slow, retest)["cleared"]), 1)

    def test_a_log_clears_the_gpu_of_its_bus_id(self):
        def with_bus_ids(rail):
            return self.accepted(
                rail=lambda *link: 0.1 if link == (OTHER, BAD, rail) else 0.73,
                rank=lambda host, gpu, rank: rank["device"]["details"].update(bus_id=f"0000:{0x16 + gpu:x}:00"),
            )

        retest = self.logs(lambda a, b: (a, b) == (OTHER, BAD) and 36)
        self.judge(PASS, with_bus_ids(5), retest)
        self.judge(FAIL, with_bus_ids(0), retest)


class Logs(VerdictTest):
    def rates(self, verdict):
        return [(round(item["measured"] / 1e9), round(item["expected"] / 1e9)) for item in verdict["findings"]]

    def test_sweeps_that_end_apart_meet_at_the_largest_size_in_common(self):
        base, new = (self.imported(LOGS / "baseline-other-end" / name) for name in ("base.log", "new.log"))
        self.assertEqual(self.rates(self.judge(FAIL, new, "--baseline", base)), [(12, 24)])
        self.assertEqual(
            self.rates(self.judge(FAIL, self.imported(LOGS / "peers-other-end"), exclude="n3")), [(112, 225)]
        )

    def test_a_floor_holds_every_cycle_and_a_smaller_size(self):
        self.assertEqual(
            self.rates(self.judge(FAIL, self.imported(LOGS / "slows-down.log"), exclude="n0")), [(240, 431)]
        )
        self.assertEqual(
            self.rates(self.judge(FAIL, self.imported(LOGS / "half-speed-4g.log"), exclude="n0")), [(238, 431)]
        )

    def test_a_large_drop_from_the_baseline_at_one_size_warns(self):
        good, bad = (self.imported(LOGS / "midsize" / name) for name in ("good.log", "bad.log"))
        (warning,) = self.judge(PASS, bad, "--baseline", good)["warnings"]
        self.assertEqual((warning["measured"], warning["expected"]), (4.2e9, 10e9))
        self.assertIn("/1048576", warning["case"])

    def test_a_version_that_is_unknown_is_not_different(self):
        self.assertEqual(self.judge(PASS, self.imported(LOGS / "version-line-cut"))["warnings"], [])

    def test_an_abridged_or_packed_log_is_missing_and_a_hung_one_is_a_finding(self):
        for name in ("abridged-ranks.log", "no-footer.log"):
            self.assertIn("not whole", self.judge(INCOMPLETE, self.imported(LOGS / name), kinds=[])["missing"][0])
        folder = shutil.copytree(LOGS / "version-line-cut", self.folder / "logs")
        (folder / "n3.log.gz").write_bytes(gzip.compress(b"a log"))
        self.assertRegex(self.judge(INCOMPLETE, self.imported(folder))["missing"][0], "n3.log.gz .* unpack it")
        (self.folder / "hung.log").write_text(pair_log(["a", "b"], 36).split("#  size")[0])
        self.judge(FAIL, self.imported("hung.log"), kinds=["link"])


class OneVerdict(VerdictTest):
    def assert_shown_everywhere(self, status, *runs):
        for name in ("text", "markdown", "html", "citation"):
            text = self.launch("report", *runs, "--format", name).stdout
            words = set(re.findall(r"(PASS|FAIL|INCOMPLETE): ", text)) | set(re.findall(r"Outcome: (\w+)", text))
            self.assertEqual({word.lower() for word in words}, {status}, name)
        run = json.loads(self.launch("report", *runs, "--format", "json").stdout)
        self.assertEqual((run["run"]["outcome"], run["verdict"]["status"]), (status, status))
        return run

    def test_import_prints_the_verdict_and_keeps_its_exit_code(self):
        process = self.launch("import", LOGS / "half-speed-4g.log", "--out", "run")
        self.assertEqual(process.returncode, 0)
        self.assertTrue(process.stdout.startswith("FAIL"))
        self.assertNotIn("PASS", process.stdout + (self.folder / "run/report.html").read_text())
        self.assert_shown_everywhere("fail", "run")

    def test_a_run_that_passed_under_earlier_rules_shows_todays_verdict_and_keeps_its_own(self):
        run = accept_run(HOSTS[:3], range(2), 400, rank=inventory(HOSTS, ecc="off"))
        run["verdict"] = {"status": "pass", "exclude": "", "findings": [], "notes": ["as saved"]}
        (self.folder / "old.json").write_text(json.dumps(run))
        shown = self.assert_shown_everywhere("fail", "old.json")
        self.assertLessEqual(run["verdict"].items(), shown["earlier_verdict"].items())
        self.assertEqual(len(shown["results"]), len(run["results"]))

    def test_merged_runs_show_what_was_cleared_and_judge_alike(self):
        runs = self.slow_gpu(), self.rerun()
        for name in ("text", "markdown", "html"):
            self.assertIn("Cleared", self.launch("report", *runs, "--format", name).stdout)
        (self.folder / "merged.json").write_text(self.launch("report", *runs, "--format", "json").stdout)
        self.judge(PASS, "merged.json")
