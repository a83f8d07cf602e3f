import json

from launch import ROOT, LaunchTest, flowed, records

CHECKPOINTS = ROOT / "tests/fixtures/checkpoints"
PARTS = ["attention_seconds", "projection_seconds", "mlp_seconds", "head_seconds", "all_reduce_seconds"]


class Decode(LaunchTest):
    def test_a_checkpoint_runs_in_every_arm_batch_and_context(self):
        process, run = self.measure(
            *["decode", "--model", CHECKPOINTS / "gpt-oss-mxfp4", "--batch", "1,3", "--context", "0,12", "--breakdown"],
            *["--arms", "tp1:mxfp4,tp1:bf16,tp2:bf16,tp2:fp8+w8a8", "--fp8-head"],
        )
        self.assertEqual({record["status"] for record in run["results"]}, {"ok"})
        self.assertEqual({record["params"]["weights"] for record in run["results"]}, {"checkpoint"})
        names = {record["case"] for record in run["results"]}
        self.assertEqual(len(names), 4 * 2 * 3)  # an empty prompt has no prefill
        self.assertIn("prefill/gpt-oss-mxfp4/tp1-mxfp4/b3-c12/fp8-head", names)
        (record,) = records(run, "decode/gpt-oss-mxfp4/tp2-fp8/b3-c12/fp8-head/w8a8")
        self.assertAlmostEqual(record["metrics"]["tokens_per_second"] * record["seconds"]["median"], 3)
        self.assertGreaterEqual(sum(record["metrics"][part] for part in PARTS), 0.999 * record["seconds"]["median"])
        one, three = (records(run, f"decode/gpt-oss-mxfp4/tp2-bf16/b{batch}-c12")[0] for batch in (1, 3))
        self.assertGreater(three["bytes"], one["bytes"])  # three tokens reach more experts
        self.assertEqual(one["metrics"]["distinct_experts"], 2)
        self.assertEqual(three["flops"], 3 * one["flops"])
        self.assertEqual(len(run["decode"]), 4)
        for text in [
            "(its own weights)",
            "time to first token",
            "MLP or experts",
            "Precision alone",
            "More ranks alone",
            "The best way to decode",
        ]:
            self.assertIn(text, process.stdout)

    def test_an_fp8_cache_has_its_own_name_less_memory_and_an_error(self):
        flags = ["--model", "tiny-dense", "--batch", "70", "--context", "5"]
        process, run = self.measure("decode", *flags, "--arms", "tp1:bf16,tp1:bf16+fp8-kv,tp2:fp8+fp8-kv+w8a8")
        self.assertEqual({record["status"] for record in run["results"]}, {"ok"})
        wide, narrow = (records(run, "decode/tiny-dense/tp1-bf16/b70-c5" + suffix)[0] for suffix in ("", "/fp8-kv"))
        self.assertLess(narrow["metrics"]["memory_bytes"], wide["metrics"]["memory_bytes"])
        self.assertTrue(0 < narrow["metrics"]["logit_error"] < 0.1)
        self.assertEqual((wide["params"]["fp8_kv"], narrow["params"]["fp8_kv"]), (False, True))
        self.assertTrue(records(run, "prefill/tiny-dense/tp2-fp8/b70-c5/w8a8/fp8-kv"))
        self.assertIn("TP1 BF16 FP8-KV", process.stdout)

    def test_the_answer_says_that_tp_halves_a_recurrent_state(self):
        flags = ["--model", CHECKPOINTS / "qwen3.5-moe/config.json", "--batch", "8", "--context", "5", "--breakdown"]
        process, run = self.measure("decode", *flags)
        self.assertEqual({record["status"] for record in run["results"]}, {"ok"})
        self.assertRegex(run["decode"][0]["sentence"], r"state is \d+% of the bytes that TP1 FP8 W8A16 .* TP2 halves")
        self.assertIn("recurrent state's share", process.stdout)

    def test_gemma_runs_from_its_checkpoint_with_three_all_reduces_a_layer(self):
        _, run = self.measure("decode", "--model", CHECKPOINTS / "gemma4-moe", "--context", "9")
        self.assertEqual({record["status"] for record in run["results"]}, {"ok"})
        (record,) = records(run, "decode/gemma4-moe/tp2-bf16/b1-c9")
        self.assertEqual(record["metrics"]["collectives_per_token"], 3 * 2 + 1)

    def test_an_arm_that_does_not_fit_is_reported_while_the_others_run(self):
        config = json.loads((CHECKPOINTS / "qwen3/config.json").read_text())
        wide = {"num_attention_heads": 512, "num_key_value_heads": 512, "head_dim": 16, "num_hidden_layers": 2}
        (self.folder / "wide.json").write_text(json.dumps(config | wide))
        process, run = self.measure(
            "decode",
            "--model",
            "wide.json",
            "--batch",
            "64",
            "--context",
            "2,131072",
            "--no-prefill",
            "--arms",
            "tp1:bf16,tp2:bf16",
        )
        for record in run["results"]:
            fits = record["params"]["context"] == 2
            self.assertEqual(record["status"], "ok" if fits else "skipped")
            self.assertTrue(fits or record["params"]["bytes_needed"] > 2.7e11)
        self.assertIn("TP2 BF16 does not fit in memory: it needs 275 GB a rank", flowed(process.stdout))

    def test_a_saved_run_or_a_pair_is_a_link(self):
        _, collective = self.measure("run", "--suite", "collective")
        smallest = records(collective, "f32/8192")[0]["seconds"]["median"]
        arguments = ["decode", "--model", "tiny-dense", "--arms", "tp2:bf16", "--context", "4", "--link"]
        for link, each in [(self.out, smallest), ("100us,1000TB/s", 1e-4)]:
            _, run = self.measure(*arguments, link, ranks=None)
            for record in run["results"]:
                self.assertEqual(record["basis"], "projected")
                self.assertAlmostEqual(record["seconds"]["median"] - record["metrics"]["compute_seconds"], 9 * each)

    def test_an_engines_all_reduce_is_projected_from_a_loop_back(self):
        arguments = [
            "--model",
            "tiny-dense",
            "--arms",
            "tp2:bf16,tp2:bf16+nccl",
            "--no-prefill",
            "--link",
            "nvlink-a100",
        ]
        _, run = self.measure("decode", *arguments, ranks=None)
        peer, library = run["results"]
        self.assertEqual(library["case"], "decode/tiny-dense/tp2-bf16/b1-c512/nccl")
        self.assertEqual([record["params"]["all_reduce"] for record in run["results"]], ["peer", "mpi"])
        self.assertIn("vLLM", peer["params"]["link_source"])
        for record, shard in [(peer, "loopback_seconds"), (library, "compute_seconds")]:
            self.assertAlmostEqual(
                record["seconds"]["median"], record["metrics"][shard] + record["metrics"]["link_seconds"]
            )
        self.assertLess(peer["metrics"]["link_seconds"], 9 * 5e-6)
        self.assertGreater(library["metrics"]["link_seconds"], 9 * 9.9e-6)

    def test_a_measured_arm_is_shown_beside_its_projection_and_its_floor(self):
        process, run = self.measure("decode", "--model", "tiny-dense", "--no-prefill", "--link", "100us,1000TB/s")
        (record,) = records(run, "tp2-bf16")
        metrics = record["metrics"]
        self.assertEqual((record["basis"], record["params"]["all_reduce"]), ("measured", "mpi"))
        self.assertAlmostEqual(metrics["projected_seconds"], metrics["compute_seconds"] + 9e-4)
        self.assertIn("as projected from one rank", process.stdout)
        self.assertNotIn("ogit", process.stdout)
        model = json.loads(self.launch("model", "tiny-dense", "--json").stdout)
        position = 512 + record["params"]["steps"] // 2
        cache = 2 * model["layers"] * position * model["kv_heads"] // 2 * model["head_dim"] * 2
        self.assertAlmostEqual(metrics["floor_seconds"] * metrics["ceiling"] / (record["bytes"] + cache), 1)

    def test_default_arms_that_do_not_divide_the_model_are_skipped(self):
        config = json.loads((CHECKPOINTS / "qwen3/config.json").read_text())
        (self.folder / "odd.json").write_text(json.dumps(config | {"num_attention_heads": 9, "num_key_value_heads": 3}))
        process, run = self.measure("decode", "--model", "odd.json", "--context", "4")
        self.assertEqual(
            {(record["params"]["tp"], record["status"]) for record in run["results"]}, {(1, "ok"), (2, "skipped")}
        )
        self.assertIn("TP2 BF16 was skipped: TP2 does not divide", flowed(process.stdout))
        self.assertEqual(self.launch("decode", "--model", "odd.json", "--arms", "tp2:bf16").returncode, 2)

    def test_a_wrong_prefill_is_never_timed(self):
        _, run = self.measure(
            "decode", "--arms", "tp2:fp8", "--context", "9", "--batch", "2", "--inject", "corrupt@1", exit_code=1
        )
        (record,) = records(run, "prefill/")
        self.assertEqual(record["status"], "wrong")
        self.assertNotIn("seconds", record)


class Model(LaunchTest):
    def test_json_has_the_counts_and_text_the_memory_of_each_arm(self):
        facts = json.loads(self.launch("model", "qwen3-30b-a3b", "--json").stdout)
        self.assertEqual((facts["parameters"], facts["parameters_per_token"]), (30_532_122_624, 3_041_867_776))
        self.assertEqual(facts["tp_degrees"], [1, 2, 4, 8, 16, 32])
        text = self.launch("model", "llama-3.1-70b", "--batch", "8", "--context", "8064").stdout
        self.assertRegex(text, r"tp1:bf16 +139 GB +141 GB +21.5 GB")
        self.assertRegex(text, r"TP degrees +1, 2, 4, 8")

    def test_a_hybrid_has_a_column_for_its_state_and_says_what_is_left_out(self):
        text = self.launch("model", "qwen3.5-27b", "--batch", "64").stdout
        self.assertRegex(text, r"KV cache +recurrent state(.*\n)+tp1:fp8 .* 9.92 GB(.*\n)+tp2:bf16 .* 4.96 GB")
        self.assertIn("the vision tower of qwen3_5, and any draft layer", text)

    def arm(self, *flags):
        return json.loads(self.launch("model", "gpt-oss-20b", "--json", "--context", "32000", *flags).stdout)["arms"][0]

    def test_sliding_windows_keep_only_their_window(self):
        # Half of the 24 layers see 128 positions. Each keeps keys and values for 8 heads of 64.
        positions = 64 * 12 * (32128 + 128)
        for arm, width in (("tp1:mxfp4", 2), ("tp1:mxfp4+fp8-kv", 1)):
            self.assertEqual(self.arm("--arms", arm, "--batch", "64")["cache_bytes"], positions * 2 * 8 * 64 * width)

    def test_the_largest_batch_fits_and_one_more_does_not(self):
        for memory, size in (("80GB", 80e9), ("24 GiB", 24 * 2**30)):
            largest = self.arm("--arms", "tp1:mxfp4", "--gpu-memory", memory)["largest_batch"]
            needs = [self.arm("--arms", "tp1:mxfp4", "--batch", batch) for batch in (str(largest), str(largest + 1))]
            self.assertEqual([arm["prefill_bytes"] <= size for arm in needs], [True, False])
        self.assertEqual(self.arm("--arms", "tp1:bf16", "--gpu-memory", "24GB")["largest_batch"], 0)

    def test_a_design_that_is_not_modelled_is_refused_by_name(self):
        (self.folder / "config.json").write_text('{"model_type": "deepseek_v3", "kv_lora_rank": 512}')
        for command in (["model", "."], ["decode", "--model", "config.json"]):
            process = self.launch(*command)
            self.assertEqual((process.returncode, process.stdout), (2, ""))
            self.assertIn("'deepseek_v3' with multi-head latent attention", process.stderr)
