import json

from launch import ROOT, LaunchTest, flowed

SMALL = ROOT / "tests/fixtures/checkpoints/qwen3"
TRAFFIC = ["--model", SMALL, "--input", "20", "--output", "10", "--chunk", "64"]
ROWS = [(12, 3), (30, 1), (9, 20)]


class ServeTest(LaunchTest):
    def serve(self, *arguments, ranks=None, exit_code=0):
        self.runs += 1
        self.out = self.folder / f"run{self.runs}"
        process = self.launch("serve", *arguments, "--warmup", "1", "--out", self.out, ranks=ranks)
        self.assertEqual(process.returncode, exit_code, process.stdout + process.stderr)
        return process, json.loads((self.out / "run.json").read_text())

    def refusal(self, *arguments):
        process = self.launch("serve", *arguments)
        self.assertEqual((process.returncode, process.stdout), (2, ""), process.stderr)
        return process.stderr


class Serve(ServeTest):
    def test_measures_each_arm_and_load_and_obeys_littles_law(self):
        flags = ["--arms", "tp1:fp8,tp1:bf16+fp8-kv,tp2:bf16", "--concurrency", "8,2", "--requests", "1000"]
        process, run = self.serve(*TRAFFIC, *flags, "--duration", "1min", ranks=2)
        by_name = {record["case"]: record for record in run["results"]}
        self.assertEqual(len(by_name), 6)
        self.assertEqual(by_name["serve/qwen3/tp2-bf16/i20-o10-n8/chunk64"]["ranks"], [0, 1])
        side_by_side = ["serve/qwen3/tp1-fp8/i20-o10-n2/chunk64", "serve/qwen3/tp1-bf16/i20-o10-n2/fp8-kv/chunk64"]
        self.assertEqual([by_name[name]["ranks"] for name in side_by_side], [[0], [1]])
        for record in run["results"]:
            metrics, params = record["metrics"], record["params"]
            self.assertEqual((record["check"]["method"], metrics["requests"]), ("fp64-layers", 1000))
            in_flight = metrics["requests_per_second"] * metrics["mean_request_seconds"]
            self.assertAlmostEqual(in_flight / params["concurrency"], 1, delta=0.1)
            rate = metrics["output_tokens_per_second_per_gpu"] * params["tp"]
            self.assertAlmostEqual(rate / metrics["requests_per_second"], 10, delta=0.3)
            self.assertAlmostEqual(metrics["tpot_p99_seconds"], record["seconds"]["p99"])
        (answer,) = run["serving"]
        rates = [arm["output_tokens_per_second_per_gpu"] for arm in answer["arms"]]
        self.assertEqual(rates, sorted(rates, reverse=True))
        self.assertIn(answer["sentence"], flowed(process.stdout))
        self.assertNotIn("too few", process.stdout)
        self.assertEqual(self.launch("compare", self.out, self.out).returncode, 0)

    def test_the_search_stops_at_the_limit_that_a_slow_link_sets(self):
        # Each step has 5 all-reduces of 0.8 s, so the link decides every time and this machine's speed none.
        flags = [*TRAFFIC, "--arms", "tp2:bf16", "--link", "800ms,1TB/s"]
        _, run = self.serve(*flags, "--ttft", "15s", "--duration", "1h")
        (answer,) = run["serving"]
        self.assertEqual((answer["winner"], answer["binding_limit"]), ("tp2:bf16", "ttft"))
        self.assertIn("a projected", answer["sentence"])
        met = {r["params"]["concurrency"]: r["metrics"]["ttft_p99_seconds"] <= 15 for r in run["results"]}
        self.assertTrue(met[answer["concurrency"]] and 8 < answer["concurrency"] < 30, met)
        self.assertFalse(any(met[load] for load in met if load > answer["concurrency"]), met)

        _, run = self.serve(*flags, "--tpot", "3.9s", "--requests", "5")
        (answer,) = run["serving"]
        self.assertEqual((answer["winner"], answer["concurrency"]), (None, None))
        self.assertRegex(answer["sentence"], "No arm meets the limits. The nearest is TP2 BF16 at 1 .* too few")

    def test_without_limits_it_sweeps_powers_of_two_and_an_arm_without_a_link_has_no_time(self):
        _, run = self.serve(*TRAFFIC, "--arms", "tp1:bf16,tp2:bf16", "--requests", "3")
        loads = [(record["params"]["tp"], record["params"]["concurrency"]) for record in run["results"]]
        self.assertEqual(loads, [(2, 1), (1, 1), (1, 2), (1, 4), (1, 8)])
        self.assertIn("TP2 BF16 is left out: no known link", run["serving"][0]["sentence"])

    def test_a_wrong_pass_is_never_timed(self):
        _, run = self.serve(*TRAFFIC, "--arms", "tp1:bf16", "--tpot", "1s", "--inject", "corrupt@0", exit_code=1)
        (record,) = run["results"]
        self.assertEqual((record["status"], record.get("metrics", {})), ("wrong", {}))

    def test_names_the_cause_of_bad_flags(self):
        for flags, cause in [
            (["--tpot", "20"], "--tpot takes a time with its unit"),
            (["--ttft", "0ms"], "--ttft takes"),
            (["--output", "1"], "--output takes"),
            (["--concurrency", "8,600"], "--concurrency takes"),
            (["--concurrency", "64", "--chunk", "64"], "leaves no room for prompts"),
            (["--model", "qwen3-8b", "--input", "40000"], "is made for 40960"),
            (["--model", "llama-3.1-70b", "--input", "100000", "--concurrency", "512"], "a rank for 512 in flight"),
            (["--lengths", "none.csv"], "cannot use none.csv"),
            (["--lengths", "."], "it is a folder"),
            (["--lengths", "none.csv", "--input", "5"], "takes the place of"),
        ]:
            self.assertIn(cause, self.refusal(*flags))


class Lengths(ServeTest):
    def flags(self, text):
        (self.folder / "lengths").write_bytes(text.encode())
        return ["--model", SMALL, "--arms", "tp1:bf16", "--concurrency", "2", "--lengths", "lengths"]

    def test_files_read_as_people_export_them(self):
        def lines(pattern, end="\n"):
            return "".join(pattern.format(*row) + end for row in ROWS)

        for text in [
            "input_tokens,output_tokens\n" + lines("{},{}"),
            lines("{}, {}") + "0,0",
            "\ufeffTIMESTAMP;ContextTokens;GeneratedTokens\r\n\r\n" + lines("now;{}.0;{}", "\r\n") + ";;\r\n",
            '"Response tokens"\t"Request tokens"\n' + lines('"{1}"\t"{0}"', "\r"),
            "input,ISL,OSL\n" + lines('"a, ""b""\nc\\",{},{}'),
            lines('{{"Input_Length": {}, "output_length": {}, "hash_ids": [1]}}', "\r\n\r\n"),
            lines('{{"isl": "{}", "osl": "{}"}}'),
            lines('{{"input": "\\"hi", "usage": {{"prompt_tokens": {}, "completion_tokens": {}}}}}'),
        ]:
            with self.subTest(text):
                _, run = self.serve(*self.flags(text), "--requests", "5")
                self.assertEqual(run["results"][0]["case"], "serve/qwen3/tp1-bf16/i17-o8-n2/lengths")

    def test_names_the_line_and_the_cause(self):
        for text, cause in [
            ("", "it is empty"),
            ("input,output\n", "no request"),
            ("a,b\n1,2\n", "line 1: it needs one column for the input length and has 0"),
            ("Requests in May\nisl,osl\n1,2\n", "start the file with a header"),
            ("isl,input_len,osl\n1,2,3\n", "and has 2"),
            ('input,isl,osl\n"a\nb",1,2\nc,3\n', "line 4: it has 2 columns"),
            ("5,6\n7,-1\n", "line 2: its output length is '-1'"),
            ("5.5,6\n", "not a whole number"),
            ('5,6\n"7,8\n', "a quote is never closed"),
            ('{"input_tokens": 5}\n', "no output length"),
            ('{"isl": 5, "osl": 6}\n{"isl": 5, "osl', "line 2"),
            ('[{"isl": 5, "osl": 6}]', "JSON array"),
            ("60,6\n", "is made for 64"),
        ]:
            self.assertIn(cause, self.refusal(*self.flags(text)))
