import json
import os
import subprocess
import sys
import unittest

from launch import ROOT, LaunchTest

LIBRARY = os.environ.get("RANKBENCH_GGML")


class GgmlPeer(LaunchTest):
    def peer(self, run, library):
        command = [sys.executable, "-B", ROOT / "tools/ggml_peer", run, "--library", library, "--out", "peer"]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)

    @unittest.skipUnless(LIBRARY, "RANKBENCH_GGML does not name a folder with libggml.so")
    def test_times_the_same_cases_in_a_run_that_compare_reads(self):
        self.measure("run", "--filter", "(q4_k|fp8)/2048x2048$|q3_k-q4_k.*256$", ranks=None)
        process = self.peer(self.out, LIBRARY)
        self.assertEqual(process.returncode, 0, process.stderr)
        results = json.loads((self.folder / "peer/run.json").read_text())["results"]
        self.assertEqual([(record["provider"], record["status"]) for record in results], [("ggml", "ok")] * 2)
        self.assertIn("Geometric mean speedup over 2 cases", self.launch("compare", "peer", self.out).stdout)

    def test_names_a_missing_library_or_a_file_that_is_no_run(self):
        self.measure("run", "--filter", "router/64", ranks=None)
        (self.folder / "other.json").write_text("[]")
        for run, cause in [(self.out, "libggml.so"), ("other.json", "not a rankbench run")]:
            process = self.peer(run, self.folder)
            self.assertEqual(process.returncode, 2)
            self.assertIn(cause, process.stderr)
