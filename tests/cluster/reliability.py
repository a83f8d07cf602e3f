"""A benchmark of the watchdog: how often and how soon it names a stuck rank, and whether healthy runs alarm it.

tests/cluster/private-cluster python3 tests/cluster/reliability.py
"""

import os
import signal
import time
import unittest

from cluster import BINARY, COLLECTIVES, HOSTS, LAUNCHERS, LONG_RUN, QUICK, ClusterTest, process_of_rank

DEADLINE = 3
FAULTY_RUNS = 20
HEALTHY_RUNS = 50
TIMEOUT = ["--timeout", DEADLINE]


class Reliability(ClusterTest):
    def seconds_to_name(self, launcher, rank, frozen):
        """From the fault or before it, to the message."""
        arguments = LONG_RUN if frozen else [*COLLECTIVES, "--inject", f"hang@{rank}"]
        process = self.start(*launcher, BINARY, *arguments, *TIMEOUT, *self.new_out())
        self.wait_for_first_case()
        start = time.monotonic()
        if frozen:
            os.kill(process_of_rank(rank), signal.SIGSTOP)
        line = next(line for line in process.stderr if " is stuck " in line or " stopped answering " in line)
        seconds = time.monotonic() - start
        self.finish(process, 3)
        self.assertTrue(line.startswith(f"rankbench: rank {rank} on {HOSTS[rank]} "), line)
        self.assertEqual(self.saved_run()["run"]["suspect_ranks"], [rank])
        self.assert_nothing_left()
        return seconds

    def test_stuck_ranks(self):
        for name, launcher in LAUNCHERS.items():
            seconds = [self.seconds_to_name(launcher, run % 4, run // 4 % 2 == 1) for run in range(FAULTY_RUNS)]
            late = f"{min(seconds) - DEADLINE:.1f} to {max(seconds) - DEADLINE:.1f}"
            print(f"{name}: {len(seconds)} of {FAULTY_RUNS} named rightly, {late} s after the deadline", flush=True)
            self.assertLess(max(seconds), DEADLINE + 5)

    def test_healthy_runs(self):
        arguments = ["run", "--filter", "router/64|f32/8192$|f32/1048576|decode", "--context", "8", *QUICK, *TIMEOUT]
        for run in range(HEALTHY_RUNS):
            self.launch(*list(LAUNCHERS.values())[run % 2], BINARY, *arguments, *self.new_out())
            self.assertEqual({record["status"] for record in self.saved_run()["results"]}, {"ok"})
        print(f"{HEALTHY_RUNS} healthy runs in a row passed, at a load of {os.getloadavg()[0]:.0f}", flush=True)


if __name__ == "__main__":
    unittest.main()
