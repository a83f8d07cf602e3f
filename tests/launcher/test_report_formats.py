"""CSV, Markdown, the citation and merged runs. tests/page has the HTML."""

import csv
import html
import io
import json
import re
import shlex
import subprocess
from html.parser import HTMLParser
from pathlib import Path

from awkward_run import TEXTS, awkward_run, printable
from launch import BINARY, FROZEN, ROOT, LaunchTest

H100 = ROOT / "results/published/h100"


class Rendered(HTMLParser):
    """Markdown, as GitHub's own parser reads it."""

    def __init__(self, markdown):
        super().__init__()
        self.tags = set()
        self.texts = {"li": [], "td": [], "h2": [], "pre": []}
        self.open = []
        extensions = ["-e", "table", "-e", "autolink", "-e", "strikethrough", "--unsafe"]
        self.feed(subprocess.check_output(["cmark-gfm", *extensions], input=markdown, text=True))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag in self.texts:
            self.open.append(tag)
            self.texts[tag].append("")

    def handle_endtag(self, tag):
        if tag in self.texts:
            self.open.pop()

    def handle_data(self, data):
        if self.open:
            self.texts[self.open[-1]][-1] += data


class ReportTest(LaunchTest):
    def report(self, name, *runs):
        process = self.launch("report", *runs, "--format", name)
        self.assertEqual(process.returncode, 0, process.stderr)
        return process.stdout


class Formats(ReportTest):
    def test_csv_has_a_row_for_each_record_with_its_exact_figures(self):
        for folder in (FROZEN, H100 / "run"):
            records = json.loads((folder / "run.json").read_text())["results"]
            rows = csv.DictReader(io.StringIO(self.report("csv", folder)))
            for row, record in zip(rows, records, strict=True):
                self.assertEqual(
                    [row[key] for key in ("case", "status", "basis")],
                    [record[key] for key in ("case", "status", "basis")],
                )
                self.assertEqual(list(map(int, row["ranks"].split())), record["ranks"])
                self.assertEqual(json.loads(row["params"]), record["params"])
                figures = {key: float(value) for key, value in row.items() if key.endswith("_seconds") and value}
                self.assertEqual(figures, {f"{key}_seconds": value for key, value in record.get("seconds", {}).items()})
                others = json.loads(row["other_metrics"])
                for key, value in record["metrics"].items():
                    self.assertEqual(float(others.get(key, row.get(key) or row.get(f"{key}_bytes_per_second"))), value)

    def test_markdown_opens_on_the_answer_and_marks_what_was_not_measured(self):
        self.assertRegex(Rendered(self.report("markdown", FROZEN)).texts["h2"][0], "^FAIL: ")
        markdown = self.report("markdown", H100 / "run")
        self.assertRegex(markdown, r"^## Decode: gpt-oss-20b.*\n\nFor one user, .* a projected ")
        self.assertRegex(markdown, r"\| decode/gpt-oss-20b/tp2-bf16/b1-c512 .* \*\*projected\*\* \|\n")

    def test_every_table_of_the_terminal_is_in_the_documents(self):
        for run in (H100 / "all", H100 / "models/qwen3.5-27b"):
            rows = [re.split(r"  +", line.strip()) for line in self.report("text", run).splitlines()]
            rows = [row for row in rows if len(row) > 2]
            self.assertGreater(len(rows), 25)
            page = html.unescape(self.report("html", run))
            self.assertEqual([cell for row in rows for cell in row if f"{cell}</" not in page], [])
            markdown = " ".join(Rendered(self.report("markdown", run)).texts["td"])
            labels = [row[0] for row in rows if re.fullmatch(r"\w+ \d+x\d+|time .*", row[0])]
            self.assertTrue(labels)
            self.assertEqual([label for label in labels if label not in markdown], [])

    def test_the_winners_are_tabled_once_whether_they_are_few_or_many(self):
        models = sorted((H100 / "models").iterdir())
        for runs in (models[:1], models):
            for name in ("text", "markdown", "html"):
                with self.subTest(runs=len(runs), format=name):
                    self.assertEqual(self.report(name, *runs).count("Fastest for one user"), 1)

    def test_the_citation_is_one_line_with_hardware_commit_method_and_file(self):
        run = json.loads((H100 / "run/run.json").read_text())
        (line,) = self.report("citation", H100 / "run").splitlines()
        for fact in (
            "1 x NVIDIA H100",
            "NCCL 2.28",
            run["run"]["commit"],
            "median of",
            "projected",
            "h100/run/run.json",
        ):
            self.assertIn(fact, line)

    def test_the_command_in_a_report_repeats_the_run(self):
        _, first = self.measure("run", "--filter", "router|^it's$", environment={"NCCL_ALGO": "Ring Tree"})
        (command,) = Rendered(self.report("markdown", self.out)).texts["pre"]
        script = f"PATH={shlex.quote(str(Path(BINARY).parent))}:$PATH; {command.strip()} --json"
        again = json.loads(subprocess.check_output(["sh", "-c", script], cwd=self.folder, stderr=subprocess.DEVNULL))
        self.assertEqual(again["run"]["command"], [*first["run"]["command"][:-2], "--json"])
        self.assertEqual([rank["environment"]["NCCL_ALGO"] for rank in again["ranks"]], ["Ring Tree"] * 2)

    def test_a_page_that_cannot_be_written_does_not_cost_the_run(self):
        (self.folder / "run1/report.html/in the way").mkdir(parents=True)
        process, run = self.measure("run", "--filter", "router", ranks=None)
        self.assertEqual(run["run"]["outcome"], "pass")
        self.assertIn("--format html` prints the page", process.stderr)

    def test_text_stays_text(self):
        plain_tags = Rendered(self.report("markdown", FROZEN)).tags | {"code"}
        for text in TEXTS:
            with self.subTest(text):
                path = awkward_run(self.folder, text)
                markdown = Rendered(self.report("markdown", path))
                self.assertLessEqual(markdown.tags, plain_tags)
                self.assertIn(printable(text), markdown.texts["li"])
                self.assertIn(f"{printable(text)}. To see it again: {printable(text)}", markdown.texts["td"])
                self.assertEqual(shlex.split(markdown.texts["pre"][0]), ["sbatch", f"--exclude={printable(text)}"])

                table = self.report("csv", path)
                self.assertEqual(len({len(row) for row in csv.reader(io.StringIO(table))}), 1)
                for delimiter in ",;":
                    for row in csv.reader(io.StringIO(table), delimiter=delimiter):
                        self.assertEqual([cell for cell in row if cell.strip().startswith(tuple("=+-@"))], [])

                shown = [self.report(name, path) for name in ("text", "citation", "json", "html")]
                shown += [self.launch("judge", path).stdout, self.launch("compare", FROZEN, path).stdout]
                for output in (*shown, table):
                    self.assertRegex(output, "^[^\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200f\u2028-\u202e\u2066-\u2069]+$")
                saved = json.loads(self.report("json", path))
                self.assertEqual(saved["ranks"][0]["host"], text + "0")


class Merging(ReportTest):
    def merged(self, *runs):
        return json.loads(self.report("json", *runs))

    def test_runs_of_the_same_ranks_join_and_the_later_result_stands(self):
        self.measure("run", "--filter", "router")
        self.measure("run", "--filter", "router/16|all_reduce/f32/8192")
        later = json.loads((self.out / "run.json").read_text())["results"]
        run = self.merged("run1", "run2")
        self.assertEqual((run["run"]["world_size"], run["run"]["outcome"], len(run["results"])), (2, "pass", 5))
        self.assertEqual(run["results"][2:], later)
        self.assertIn("replaces 2 earlier results", run["run"]["notices"][-1])

    def test_another_gpu_in_the_same_place_keeps_its_own_results(self):
        runs = [json.loads((H100 / name / "run.json").read_text()) for name in ("run", "kernels")]
        runs[1]["ranks"][0]["device"]["uuid"] = "GPU-other"
        (self.folder / "other.json").write_text(json.dumps(runs[1]))
        run = self.merged(H100 / "run", "other.json")
        self.assertEqual((len(run["ranks"]), len(run["results"])), (2, sum(len(one["results"]) for one in runs)))

    def test_acceptance_runs_get_the_verdict_that_judge_gives(self):
        self.measure("run", "--filter", "router", ranks=4)
        run = self.merged(FROZEN, self.out)
        self.assertEqual(run["verdict"], json.loads(self.launch("judge", FROZEN, self.out, "--json").stdout))
        self.assertEqual(run["run"]["outcome"], "fail")

    def test_cpu_and_gpu_runs_are_not_mixed(self):
        process = self.launch("report", FROZEN, H100 / "run")
        self.assertEqual(process.returncode, 2)
        self.assertIn("one ran on GPUs and one on CPUs", process.stderr)
