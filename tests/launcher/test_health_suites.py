from launch import LaunchTest, records

SOAK = ["run", "--suite", "soak"]


class HealthSuites(LaunchTest):
    def test_every_digest_of_a_corrupt_rank_is_the_odd_one(self):
        _, run = self.measure("run", "--suite", "memory,digest", "--inject", "corrupt@1", ranks=3)
        cases = {record["case"] for record in records(run, "digest/")}
        self.assertEqual(len(cases), 3)
        for case in cases:
            first, second, third = (record["params"]["digest"] for record in records(run, case))
            self.assertEqual(first, third)
            self.assertNotEqual(first, second)

    def test_each_rank_of_a_soak_keeps_its_own_times(self):
        _, run = self.measure(*SOAK, "--inject", "slow@1:3")
        first, second = run["results"]
        self.assertEqual((first["ranks"], second["ranks"]), ([0], [1]))
        self.assertFalse(set(first["samples"]) & set(second["samples"]))
        self.assertEqual(first["metrics"]["checked_launches"], second["metrics"]["checked_launches"])

    def test_a_soak_whose_all_reduce_hangs_is_an_error_of_its_group(self):
        _, run = self.measure(*SOAK, "--inject", "stall@1", "--timeout", "4", exit_code=3)
        self.assertEqual([(record["ranks"], record["status"]) for record in run["results"]], [([0, 1], "error")])
