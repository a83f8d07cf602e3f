import base64
import json
import os
import subprocess
import unittest
from pathlib import Path

from awkward_run import TEXTS, awkward_run, printable
from browser import PageTest
from delivery import BEHIND_THE_UPLINK, write_delivery
from large_run import write_run
from launch import FROZEN, ROOT, flowed

H100 = ROOT / "results/published/h100"
SHARED = os.environ.get("RANKBENCH_SHARED_DATA")
HEAT_MAP = "[data-figure=heat-map]"
PAIRS = "[data-figure=node-pairs]"
RECORDS = "[data-figure=records]"


def contrast(first, second):
    """WCAG's ratio, of two colours as 'rgb(r, g, b)'."""

    def luminance(colour):
        parts = [int(part) / 255 for part in colour[4:-1].split(",")]
        linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts]
        return 0.05 + sum(weight * part for weight, part in zip((0.2126, 0.7152, 0.0722), linear, strict=True))

    darker, lighter = sorted(map(luminance, (first, second)))
    return lighter / darker


class Figures(PageTest):
    def test_a_run_writes_a_page_that_opens_on_the_decode_winner(self):
        _, run = self.measure("run", "--suite", "bandwidth,collective,decode")
        self.open_page(self.out / "report.html")
        self.assertEqual(self.texts(".banner p")[0], run["decode"][0]["sentence"])
        self.assertEqual(
            self.texts("h2"),
            [
                "Each rank against the median",
                "Bus bandwidth",
                "Kernels against the ceiling",
                "Decode",
                "Cases",
                "Records",
                "Environment",
            ],
        )
        self.assertEqual(self.texts(".caution mark"), ["CPU"])
        self.assertNotIn(str(self.folder), self.texts("main > p")[-1])

    def test_bars_have_the_lengths_of_the_times_and_projections_are_marked(self):
        self.open_report(H100 / "gpt-oss-20b")
        run = json.loads((H100 / "gpt-oss-20b/run.json").read_text())
        records = run["results"][:6]
        times = [record["seconds"]["median"] for record in records]
        widths = self.each(".stack", "node.getBoundingClientRect().width")
        for width, seconds in zip(widths, times, strict=True):
            self.assertAlmostEqual(width / widths[0], seconds / times[0], places=2)
        self.assertEqual(self.each(".stack", "node.children.length"), [4, 4, 4, 4, 5, 5])
        for place in self.each(".arm .ceiling", "node.offsetLeft"):
            self.assertAlmostEqual(place, min(widths[:4]), delta=1)
        break_even = run["decode"][0]["break_even_seconds"]
        self.assertIn(f"at {break_even * 1e6:.2f} us an all-reduce", self.texts(".arms .legend")[0])
        shares = self.each(".bar", "node.offsetWidth / node.parentNode.offsetWidth")
        for share, record in zip(shares, records, strict=True):
            self.assertAlmostEqual(share, record["metrics"]["share_of_ceiling"], places=2)
        for text in self.texts(".kernel, .arm, tbody tr"):
            self.assertEqual("projected" in text, "tp2-bf16" in text or "TP2" in text, text)

    def test_serving_has_a_line_an_arm_and_its_points_lie_about_the_limit(self):
        flags = ["--input", "8", "--output", "4", "--concurrency", "1,4", "--requests", "5", "--tpot", "0.1s"]
        self.launch("serve", *flags, "--ttft", "1us", "--link", "5us,100GB/s", "--out", self.folder / "served")
        run = json.loads((self.folder / "served/run.json").read_text())
        self.open_page(self.folder / "served/report.html")
        self.assertEqual(self.texts(".banner p")[0], run["serving"][0]["sentence"])
        self.assertEqual(len(self.texts(".serving .chart .line")), 2)
        self.assertRegex(self.texts(".serving .legend")[0], r"TP2 BF16 \(projected\)")
        limit = self.each(".serving .limit", "node.getBBox().x")[0]
        places = sorted(self.each(".serving .marker.hollow", "node.cx.baseVal.value"))
        speeds = sorted(1 / record["metrics"]["tpot_p99_seconds"] for record in run["results"])
        for place, speed in zip(places, speeds, strict=True):
            self.assertAlmostEqual(place / places[-1], speed / speeds[-1], delta=0.01)
        self.assertAlmostEqual(limit / places[-1], 10 / speeds[-1], delta=0.01)

    def test_soak_shows_each_reading_over_time(self):
        self.open_report(H100 / "accept")
        captions = self.texts("[data-figure=soak] figcaption")
        self.assertEqual(
            [text.split(":")[0] for text in captions], ["GEMM rate", "Temperature", "Power", "SM clock", "Memory clock"]
        )
        self.assertIn("697 W", captions[2])
        self.assertEqual(
            self.each("[data-figure=soak] .chart .line", "node.getAttribute('d').split('L').length"),
            [31, 30, 30, 30, 30],
        )

    def test_a_verdict_comes_first_and_a_drill_is_marked_everywhere(self):
        self.open_report(FROZEN)
        self.assertRegex(self.texts(".banner")[0], "^FAIL: ")
        self.assertEqual(
            self.each(f"{HEAT_MAP} .node .cell", "node.textContent === 'wrong'"), [False, True, False, False]
        )
        for text in self.texts(f"#answer tbody tr, figure:not(.arms) figcaption, .kernel, .arm, {RECORDS} tbody tr"):
            self.assertIn("drill", text)

    def test_shared_results_are_marked_and_have_no_figures(self):
        run = json.loads((H100 / "run/run.json").read_text())
        for record in run["results"]:
            record.update(basis="shared", metrics={}, seconds=None, samples=None)
        (self.folder / "shared.json").write_text(json.dumps(run))
        self.open_report("shared.json")
        self.assertEqual((self.texts(".caution mark"), self.texts("figure")), (["shared"], []))
        self.assertTrue(all("shared" in text for text in self.texts(f"{RECORDS} tbody tr")))

    @unittest.skipUnless(SHARED, "RANKBENCH_SHARED_DATA is not set")
    def test_imported_logs_are_judged_and_the_matrix_shows_their_bad_links(self):
        self.launch("import", Path(SHARED) / "nccl-tests/troubled-17-nodes", "--out", "logs")
        self.open_page(self.folder / "logs/report.html")
        self.assertRegex(self.texts(".banner")[0], "^3 of 17 nodes acceptedFAIL: 13 findings")
        slow = {text.split(":")[0].replace("node0", "") for text in self.texts(f"{PAIRS} .worst li") if "▼" in text}
        pairs = ["01-04", "02-03", "02-06", "04-06", "04-09", "11-12", "13-16", "13-17"]
        self.assertEqual(slow, {"▼ " + pair.replace("-", " and ") for pair in pairs})
        with_rates = [text for text in self.texts("#answer tbody tr") if "B/s" in text]
        self.assertEqual(sum("groups of 2 GPUs" in text for text in with_rates), 4)
        # The map of findings shows no figures.
        for text in with_rates + self.texts(f"figcaption:not(.findings-map *), {RECORDS} tbody tr"):
            self.assertIn("imported", text)

    def test_a_delivery_opens_with_its_accepted_nodes_and_one_map_of_every_fault(self):
        self.assertEqual(self.launch("judge", *write_delivery(self.folder), "--out", "signed").returncode, 1)
        self.open_page(self.folder / "signed/report.html")
        self.assertEqual(self.texts(".banner strong"), ["56 of 64 nodes accepted"])
        marked = self.each(".findings-map .node .cell:not(.usual)", "node.title.split('\\n')[0] + node.textContent")
        whole = [
            f"{host} GPU {gpu}{sign}"
            for host, sign in (("n44", "N"), *zip(BEHIND_THE_UPLINK, "LLLL", strict=True))
            for gpu in range(8)
        ]
        self.assertEqual(marked, ["n07 GPU 3✕", "n12 GPU 4!", "n21 GPU 5N", "n33 GPU 2✕", *whole])
        self.assertEqual(
            self.texts("#answer h3")[:5],
            ["Nodes", "To keep jobs off the bad nodes", "Findings", "Warnings", "Requirements"],
        )
        self.assertEqual(set(self.texts("h2")) & {"Bus bandwidth", "Decode"}, set())

    def test_every_published_run_and_an_empty_one_draw(self):
        (self.folder / "journal.jsonl").write_text((FROZEN / "journal.jsonl").read_text().splitlines()[0])
        for path in [*(ROOT / "results/published").rglob("run.json"), self.folder]:
            with self.subTest(path):
                self.open_report(path)
        self.assertRegex(self.texts(".banner")[0], "^0 of 1 node acceptedINCOMPLETE")


class Use(PageTest):
    def test_tables_sort_by_value_and_filter_by_words(self):
        self.open_report(H100 / "run")
        cases = "main > h2 + p + .controls + .table"
        records = [
            record for record in json.loads((H100 / "run/run.json").read_text())["results"] if "seconds" in record
        ]
        rising = [record["case"] for record in sorted(records, key=lambda record: record["seconds"]["median"])]
        for expected in (rising, rising[::-1]):
            self.element(f"{cases} th:nth-child(3) button").click()
            self.assertEqual(
                [text.split()[0] for text in self.texts(f"{cases} td:first-child")][: len(rising)], expected
            )
        self.element(f"{RECORDS} input").send_keys("Q4_K  moe/")
        self.assertEqual(
            self.texts(f"{RECORDS} td:first-child"),
            [record["case"] for record in records if "q4_k" in record["case"] and "moe/" in record["case"]],
        )

    def test_4096_ranks_stay_light_and_the_slow_gpu_and_link_are_named(self):
        write_run(self.folder / "large.json", ranks=4096, cases=4)
        self.open_report("large.json")
        self.assertEqual(len(self.texts(f"{HEAT_MAP} .node .cell")), 4096)
        self.assertEqual(
            [text.split(":")[0] for text in self.texts(".worst li")], ["▼ node0002 GPU 1", "▼ node0004 and node0006"]
        )
        self.assertEqual(len(self.texts(f"{PAIRS} .ring")), 2)
        self.assertLess(self.evaluate("document.querySelectorAll('*').length"), 10_000)
        self.element(f"{RECORDS} th:nth-child(7) button").click()
        self.assertEqual(self.texts(f"{RECORDS} td:nth-child(3)")[:4], ["32, 48", "17", "17", "17"])
        self.element(f"{HEAT_MAP} option:nth-child(2)").click()
        self.assertIn("matvec/q4_k/2048x2048", self.texts(f"{HEAT_MAP} figcaption")[0])

    def test_text_stays_text(self):
        for text in TEXTS:
            self.open_report(awkward_run(self.folder, text))
            self.assertEqual(self.texts("main img, main script, main a"), [])
            self.assertIn(printable(text), self.texts("li"))
            self.assertEqual(
                self.each(f"{HEAT_MAP} .node span", "node.textContent"), [printable(text) + n for n in "01"]
            )

    def test_the_answer_reads_without_scripts(self):
        self.open_report(FROZEN)
        self.emulate("setScriptExecutionDisabled", value=True)
        self.addCleanup(self.emulate, "setScriptExecutionDisabled", value=False)
        self.browser.refresh()
        self.assertEqual(self.texts("figure"), [])
        self.assertRegex(flowed(self.element("main").text), "^FAIL: .* Findings .* Cases .* To repeat the run mpirun")

    def test_levels_differ_in_sign_and_text_has_contrast_in_light_and_dark(self):
        self.open_report(FROZEN)
        signs = self.texts(f"{HEAT_MAP} .legend .cell")
        self.assertEqual((len(signs), len(set(signs))), (8, 8))
        self.addCleanup(self.emulate, "setEmulatedMedia", features=[])
        backgrounds = set()
        for scheme in ("light", "dark"):
            self.emulate("setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
            (paper,) = self.each("body", "getComputedStyle(node).backgroundColor")
            backgrounds.add(paper)
            colours = "[getComputedStyle(node).color, getComputedStyle(node).backgroundColor]"
            for ink, ground in self.each("p, a, th, mark, .cell, .banner strong, .part-0", colours):
                self.assertGreater(contrast(ink, paper if ground.startswith("rgba") else ground), 4.5, (ink, ground))
        self.assertEqual(len(backgrounds), 2)

    def test_paper_has_the_verdict_its_commands_and_every_case(self):
        self.open_report(FROZEN)
        pdf = base64.b64decode(self.browser.execute_cdp_cmd("Page.printToPDF", {})["data"])
        text = "".join(subprocess.check_output(["pdftotext", "-raw", "-", "-"], input=pdf).decode().split())
        run = json.loads((FROZEN / "run.json").read_text())
        for expected in (
            "FAIL:",
            run["verdict"]["findings"][0]["reproduce"],
            *(record["case"] for record in run["results"]),
        ):
            self.assertIn("".join(expected.split()), text)
        self.assertNotIn("Filterbyanywords", text)

    def test_a_phone_does_not_scroll_sideways(self):
        self.emulate("setDeviceMetricsOverride", width=400, height=800, deviceScaleFactor=1, mobile=False)
        self.addCleanup(self.emulate, "clearDeviceMetricsOverride")
        self.open_report(FROZEN)
        self.assertLessEqual(self.evaluate("document.documentElement.scrollWidth"), 400)
