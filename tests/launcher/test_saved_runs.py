import json

from launch import ROOT, LaunchTest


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

    def test_published_runs_open_whole(self):
        paths = sorted((ROOT / "results/published").rglob("run.json"))
        self.assertTrue(paths)
        for path in paths:
            shown = json.loads(self.launch("report", path, "--format", "json").stdout)
            self.assert_keeps(shown, json.loads(path.read_text()))
