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

    def test_a_slow_rank_does_not_lower_the_rate_of_those_that_wait_for_it(self):
        _, run = self.measure(*SOAK, "--inject", "slow@1:30")
        self.assertEqual([record["ranks"] for record in run["results"]], [[0], [1]])
        first, second = (record["seconds"]["min"] for record in run["results"])
        self.assertGreater(second, 3 * first)

    def test_a_soak_whose_all_reduce_hangs_is_an_error_of_its_group(self):
        _, run = self.measure(*SOAK, "--inject", "stall@1", "--timeout", "4", exit_code=3)
        self.assertEqual([(record["ranks"], record["status"]) for record in run["results"]], [([0, 1], "error")])
