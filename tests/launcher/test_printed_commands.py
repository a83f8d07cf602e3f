"""The command under a finding runs the finding's case, whatever flags chose its shape."""

import json
import shlex

from launch import ROOT, LaunchTest

SHAPES = [
    ["--suite", "moe", "--moe-shapes", "6x3x96x160", "--moe-formats", "q8_0-bf16", "--filter", "down$"],
    ["--suite", "moe", "--moe-shapes", "6x3x96x160", "--filter", "router"],
    ["--suite", "matvec", "--shapes", "96x256", "--formats", "q4_0", "--tokens", "3"],
    ["--suite", "gemm", "--gemm-shapes", "32x64x128", "--filter", "gemm/bf16/32x"],
    ["--suite", "cast", "--shapes=32x64", "--recipes", "e5m2-row", "--filter", "^cast/e5m2-row/32x64$"],
    ["--model", ROOT / "tests/fixtures/checkpoints/qwen3", "--context", "8", "--filter", "^decode.*tp1"],
]


class PrintedCommands(LaunchTest):
    def test_custom_shapes(self):
        for flags in SHAPES:
            with self.subTest(flags):
                _, run = self.measure("run", *flags, "--inject", "corrupt@0", ranks=None, exit_code=1)
                (finding,) = json.loads(self.launch("judge", self.out, "--json").stdout)["findings"]
                words = shlex.split(finding["reproduce"])
                process = self.launch(*words[words.index("rankbench") + 1 :], "--json")
                self.assertEqual(process.returncode, 0, process.stderr)
                again = json.loads(process.stdout)
                self.assertEqual({record["case"] for record in again["results"]}, {finding["case"]}, run["results"])
