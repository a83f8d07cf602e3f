import re

from launch import LaunchTest, flowed, records


class GeneralSuites(LaunchTest):
    def listed(self, *arguments):
        return re.findall(r"(?m)^([* ]) (\S+/\S+)", self.launch("list", *arguments).stdout)

    def test_a_gpus_shapes_are_listed_and_none_is_in_the_main_job(self):
        few = self.listed("--device", "cuda", "--suite", "attention,quant")
        self.assertEqual({mark for mark, _ in few}, {" "})
        for name in ("prefill/h8-kv8-d64/b1-c512", "prefill/h32-kv8-d128/b1-c8192", "decode/h32-kv8-d128/b8-c32768"):
            self.assertIn((" ", "attention/" + name), few)
        self.assertLess(set(few), set(self.listed("--device", "cuda", "--suite", "attention,quant", "--all-shapes")))
        streams = [(mark, name.split("/")[1]) for mark, name in self.listed("--suite", "bandwidth")]
        self.assertEqual(streams, [("*", "read"), ("*", "copy"), (" ", "scale"), (" ", "add"), ("*", "triad")])

    def test_scale_and_add_count_streams_bytes(self):
        _, run = self.measure("run", "--filter", "bandwidth/(scale|add)", ranks=None)
        self.assertEqual([record["bytes"] / record["flops"] for record in run["results"]], [8, 12])

    def test_quant_gives_size_error_and_both_times(self):
        arguments = ["--suite", "quant", "--shapes", "600x2048", "--formats", "q4_k,fp8,f32"]
        _, run = self.measure("run", *arguments, ranks=None)
        for form, bits, error in (("q4_k", 4.5, 0.072), ("fp8", 8 + 32 / 2048, 0.0265), ("f32", 32, 0)):
            packed, unpacking = records(run, f"quant/{form}/600x2048")
            self.assertEqual([packed["provider"], unpacking["provider"]], ["native", "openblas"])
            for record in (packed, unpacking):
                self.assertEqual(record["bytes"], 600 * 2048 * bits / 8)
                self.assertAlmostEqual(record["metrics"]["compression_ratio"], 32 / bits)
                self.assertAlmostEqual(record["metrics"]["rms_error"], error, delta=error / 20)
            self.assertEqual("unpack_seconds" in unpacking["metrics"], form != "f32")

    def test_quant_takes_the_formats_that_divide_a_shape_and_refuses_a_named_misfit(self):
        names = [name for _, name in self.listed("--suite", "quant", "--shapes", "3x33")]
        self.assertEqual(names[::2], ["quant/fp8/3x33", "quant/bf16/3x33", "quant/f32/3x33"])
        process = self.launch("run", "--suite", "quant", "--shapes", "3x33", "--formats", "q8_0")
        self.assertEqual(process.returncode, 2)
        self.assertIn("q8_0 needs a multiple of 32 columns", process.stderr)

    def test_every_linked_provider_runs_and_others_are_refused(self):
        arguments = ["run", "--filter", "gemm/f32/", "--gemm-shapes", "48x80x208"]
        _, run = self.measure(*arguments, ranks=None)
        details = run["ranks"][0]["device"]["details"]
        linked = details["providers"].split(",")
        self.assertEqual(linked[:2], ["tiled", "openblas"])
        self.assertLessEqual(set(linked), details.keys())
        self.assertEqual([record["provider"] for record in run["results"]], linked)
        self.assertEqual({record["flops"] for record in run["results"]}, {2 * 48 * 80 * 208})
        chosen = self.launch("list", "--filter", "gemm/f32/", "--providers", "Tiled").stdout
        self.assertEqual(
            re.findall(r"gemm/f32/(\d+)x\S+ \((\w+)\)", chosen), [(str(n), "tiled") for n in (256, 512, 1024)]
        )
        refused = {"mkl": "unknown provider 'mkl'", "onednn": "onednn is not linked"}
        for name in refused.keys() - linked:
            process = self.launch(*arguments, "--providers", name)
            self.assertEqual(process.returncode, 2)
            self.assertIn(f"{refused[name]}; this build has {', '.join(linked)}", flowed(process.stderr))

    def test_each_check_catches_corruption(self):
        for case in (
            "attention/prefill/h8",
            "attention/decode.*c4096",
            "quant/q8_0/.*8$",
            "quant/q8_0/.*unpack",
            "gemm/f32/256x",
            "bandwidth/scale",
        ):
            with self.subTest(case):
                arguments = ["--filter", case, "--providers", "tiled", "--inject", "corrupt@0"]
                _, run = self.measure("run", *arguments, ranks=None, exit_code=1)
                self.assertEqual([record["status"] for record in run["results"]], ["wrong"])
