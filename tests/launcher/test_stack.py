from launch import LaunchTest, records

SMALL = ["run", "--suite", "stack", "--stack-shapes", "3x48x5"]


class StackSuite(LaunchTest):
    def test_each_rank_runs_forward_and_all_train_together(self):
        _, run = self.measure(*SMALL)
        self.assertEqual([record["ranks"] for record in records(run, "stack/forward/3x48x5")], [[0], [1]])
        [train] = records(run, "stack/train/3x48x5")
        self.assertEqual((train["ranks"], train["status"], train["launches_per_sample"]), ([0, 1], "ok", 1))
        weights, metrics = 3 * 3 * 48 * 96, train["metrics"]
        self.assertEqual(metrics["parameters"], weights + 3 * 48)
        self.assertEqual(train["flops"], 6 * weights * 2 * 5)
        self.assertAlmostEqual(metrics["tokens_per_second"] * train["seconds"]["median"], 2 * 5)
        self.assertLess(metrics["last_loss"], metrics["first_loss"])
        self.assertGreater(metrics["peak_memory_bytes"], metrics["memory_bytes"])

    def test_refuses_a_shape_that_does_not_fit_or_would_take_too_long(self):
        for shape, cause in [("256x16384x262144", "is free"), ("256x256x8192", "over the limit")]:
            process = self.launch("run", "--suite", "stack", "--stack-shapes", shape)
            self.assertEqual(process.returncode, 2)
            self.assertIn(cause, process.stderr)
