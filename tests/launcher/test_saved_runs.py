import hashlib
import json

import run_schema
from launch import FROZEN, ROOT, LaunchTest


class SavedRuns(LaunchTest):
    def report(self, name, content):
        (self.folder / name).write_bytes(content)
        return self.launch("report", name)

    def test_read_the_same_however_they_were_saved_again(self):
        process, run = self.measure("decode")
        for name in ("run.json", "journal.jsonl"):
            text = (self.out / name).read_text()
            for variant in (
                "\ufeff" + text,
                text.replace("\n", "\r\n"),
                "\n" + text.replace("\n", "\n\n"),
                text.strip(),
            ):
                self.assertEqual(self.report(name, variant.encode()).stdout, process.stdout)
            refused = self.report(name, text.encode("utf-16"))
            self.assertEqual(refused.returncode, 2)
            self.assertIn("UTF-16", refused.stderr)
        self.assertEqual(
            self.report("a.json", json.dumps(run, indent=2, sort_keys=True).encode()).stdout, process.stdout
        )

    def test_a_file_over_the_limit_is_refused_unread(self):
        with open(self.folder / "big.json", "wb") as file:
            file.truncate(3 << 30)
        self.assertIn("over the limit of 2 GiB", self.launch("report", "big.json").stderr)

    def assert_keeps(self, shown, stored):
        if isinstance(stored, dict):
            for key, value in stored.items():
                self.assert_keeps(shown[key], value)
        elif isinstance(stored, list):
            for pair in zip(shown, stored, strict=True):
                self.assert_keeps(*pair)
        else:
            self.assertEqual(shown, stored)

    def assert_opens_whole(self, path, stored):
        """The decode answer is worked out anew from the records, by today's rules."""
        shown = json.loads(self.launch("report", path, "--format", "json").stdout)
        for answer in stored.get("decode", []):
            for key in ("sentence", "winner", "gap", "basis"):
                del answer[key]
        self.assert_keeps(shown, stored)
        return shown

    def test_published_runs_open_whole(self):
        paths = sorted((ROOT / "results/published").rglob("run.json"))
        self.assertTrue(paths)
        for path in paths:
            self.assert_opens_whole(path, json.loads(path.read_text()))
            run_schema.validate(json.loads(path.read_text()))

    def test_the_frozen_run_opens_whole(self):
        stored = (FROZEN / "run.json").read_bytes()
        self.assertEqual(hashlib.sha256(stored).hexdigest()[:16], "2a2d642ee897a2de", "never change it; add another")
        for name in ("run.json", "journal.jsonl"):
            (answer,) = self.assert_opens_whole(FROZEN / name, json.loads(stored))["decode"]
            self.assert_keeps(answer, {"winner": "tp1:fp8", "gap": json.loads(stored)["decode"][0]["gap"]})
        for name in ("text", "csv", "markdown", "html", "citation"):
            self.assertIn("corrupt@1", self.launch("report", FROZEN, "--format", name).stdout)
        self.assertEqual(self.launch("judge", FROZEN).returncode, 1)
        self.assertEqual(self.launch("compare", FROZEN, FROZEN / "journal.jsonl").returncode, 0)

    def test_each_kind_of_run_that_the_release_wrote_opens_whole(self):
        paths = sorted((FROZEN.parent / "b4467a6").iterdir())
        digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
        self.assertEqual(digest[:16], "502e45c2002f6fe1", "never change them; add others")
        for path in paths:
            stored = json.loads(path.read_text())
            if path.stem == "import":  # It now gets a verdict, and one of its nodes is slow.
                stored["run"].update(outcome="fail", exit_code=1)
            self.assert_opens_whole(path, stored)
            for name in ("text", "csv", "markdown", "html"):
                self.assertIn(stored["results"][-1]["case"], self.launch("report", path, "--format", name).stdout)

    def test_experts_that_were_counted_over_all_steps_are_not_shown_as_one_steps(self):
        self.assertNotIn("distinct experts", self.launch("report", FROZEN.parent / "b4467a6/decode.json").stdout)
        process, _ = self.measure("decode", "--no-prefill")
        self.assertIn("distinct experts a layer a step", process.stdout)

    def test_every_command_names_the_cause_of_an_unreadable_run(self):
        text = (FROZEN / "run.json").read_text()
        for content, cause in (
            (text[: len(text) // 2], "cut short"),
            ('{"results": [{"name": "other"}]}', "not a rankbench run"),
            (text.replace("rankbench/1", "rankbench/2"), "its schema is rankbench/2"),
        ):
            (self.folder / "bad.json").write_text(content)
            for command in (["report"], ["report", FROZEN], ["judge"], ["compare", FROZEN]):
                process = self.launch(*command, "bad.json")
                self.assertEqual((process.returncode, process.stdout), (2, ""))
                self.assertRegex(process.stderr, f"cannot read bad.json: .*{cause}")

    def test_the_schema_refuses_what_a_run_must_not_hold(self):
        for place, key, value in (
            ("run", "exit_code", 0),
            ("record", "status", "wrong"),
            ("record", "basis", "shared"),
            ("record", "ranks", []),
            ("record", "undocumented", 1),
        ):
            run = json.loads((FROZEN / "run.json").read_text())
            (run["run"] if place == "run" else run["results"][0])[key] = value
            self.assertRaises(AssertionError, run_schema.validate, run)
