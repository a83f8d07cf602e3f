import json
import os
import shutil
import signal
import subprocess

from cluster import (
    BINARY,
    CLUSTER,
    COLLECTIVES,
    HOSTS,
    LONG_RUN,
    MPIRUN,
    QUICK,
    SIXTEEN,
    SRUN,
    ClusterTest,
    messages,
    on_rank,
    process_of_rank,
    wait_until,
)

TIMEOUT = ["--timeout", "5"]
SECOND_CASE = "collective/all_reduce/f32/1048576"


class StuckRanks(ClusterTest):
    def start_held_run(self, launcher, *flags):
        """One that has finished its first case and, since rank 1 hangs in the second, will go no further."""
        process = self.start(*launcher, BINARY, *COLLECTIVES, "--inject", "hang@1", *flags, *self.new_out())
        self.wait_for_first_case()
        return process

    def start_long_run(self, launcher, *flags):
        """A healthy one, past its first case."""
        process = self.start(*launcher, BINARY, *LONG_RUN, *flags, *self.new_out())
        self.wait_for_first_case()
        return process

    def test_a_hung_rank_is_told_from_those_that_wait(self):
        def test(launcher):
            for rank, others in ((2, "ranks 0-1, 3"), (0, "ranks 1-3")):
                drill = ["--inject", f"hang@{rank}", *TIMEOUT]
                process = self.launch(*launcher, BINARY, *COLLECTIVES, *drill, *self.new_out(), exit_code=3)
                self.assertIn(f"rank {rank} on {HOSTS[rank]} is stuck in '{SECOND_CASE}, checking'", process.stderr)
                self.assertIn(f"{others} only wait", process.stderr)
                run = self.assert_incomplete([rank])
                self.assertEqual((run, run["run"]["drill"]), (self.saved_run(), f"hang@{rank}"))

        self.each_launcher(test)

    def test_a_frozen_rank_is_named_even_if_it_is_rank_0(self):
        def test(launcher):
            for rank in (3, 0):
                process = self.start_long_run(launcher, *TIMEOUT)
                os.kill(process_of_rank(rank), signal.SIGSTOP)
                self.assertIn(f"rank {rank} on {HOSTS[rank]} stopped answering", self.finish(process, 3).stderr)
                self.assertEqual(self.assert_incomplete([rank]), self.saved_run())
                self.assert_nothing_left()

        self.each_launcher(test)

    def test_a_rank_that_never_reaches_mpi(self):
        def test(launcher):
            ends_all = ["--kill-on-bad-exit"] if launcher is SRUN else []
            command = on_rank(2, "exec sleep 600", BINARY, *COLLECTIVES, *TIMEOUT, *self.new_out())
            process = self.finish(self.start(*launcher, *ends_all, *command))
            self.assertIn(process.returncode, (3, 143))
            waiting = sorted(line.split(" has waited 5 s for MPI to start")[0] for line in messages(process))
            self.assertEqual(waiting, [f"rankbench: rank {rank} on {HOSTS[rank]}" for rank in (0, 1, 3)])

        self.each_launcher(test)

    def test_a_dead_link_costs_only_its_groups(self):
        def test(launcher):
            arguments = ["decode", "--no-prefill", "--arms", "tp2:bf16,tp1:fp8", "--context", "8", *QUICK, *TIMEOUT]
            process = self.launch(*launcher, BINARY, *arguments, "--inject", "stall@3", *self.new_out(), exit_code=3)
            run = self.saved_run()
            outcomes = [(record["ranks"], record["status"]) for record in run["results"]]
            self.assertEqual(outcomes, [([0, 1], "ok"), ([2, 3], "error")] + [([rank], "ok") for rank in range(4)])
            self.assertIn("the collective hung: ranks 2-3 on n2", run["results"][1]["reason"])
            self.assertEqual(process.stderr.count("checking', the collective hung: ranks 2-3 on n2"), 1)
            self.assertEqual((run["run"]["status"], run["run"]["suspect_ranks"]), ("complete", []))

        self.each_launcher(test)

    def test_a_group_that_hangs_twice_is_not_tried_again(self):
        self.launch(*SRUN, BINARY, *COLLECTIVES, *TIMEOUT, "--inject", "stall@0", *self.new_out(), exit_code=3)
        reasons = [record["reason"] for record in self.saved_run()["results"]]
        self.assertEqual(["the collective hung" in reason for reason in reasons], [True, True, False])
        self.assertIn("not tried", reasons[2])

    def test_a_job_that_is_suspended_has_missed_no_deadline(self):
        process = self.start_long_run(SRUN, *TIMEOUT)
        ranks = [process_of_rank(rank) for rank in range(4)]
        for pid in ranks:
            os.kill(pid, signal.SIGSTOP)
        with self.assertRaises(subprocess.TimeoutExpired):
            process.wait(7)
        for pid in ranks:
            os.kill(pid, signal.SIGCONT)
        with self.assertRaises(subprocess.TimeoutExpired):
            process.wait(1)
        os.kill(ranks[0], signal.SIGTERM)
        self.finish(process, 3)
        self.assertIn("SIGTERM", self.saved_run()["run"]["reason"])

    def test_a_killed_rank_loses_no_finished_case(self):
        def test(launcher):
            for rank in (2, 0):
                drill = ["--inject", f"crash@{rank}"]
                self.assertNotEqual(
                    self.finish(self.start(*launcher, BINARY, *COLLECTIVES, *drill, *self.new_out())).returncode, 0
                )
                # Whether there is time to name it is up to the launcher, but no other rank may be.
                self.assertIn(self.assert_incomplete()["run"]["suspect_ranks"], ([], [rank]))
                self.assert_nothing_left()

        self.each_launcher(test)

    def test_a_peer_that_hangs_up_does_not_make_rank_0_deaf(self):
        # It takes a race between Open MPI's warning and mpirun's kill, which about one run in four has.
        for _ in range(8):
            self.finish(self.start(*MPIRUN, BINARY, *COLLECTIVES, "--inject", "crash@2", *self.new_out()))
            self.assertIn(self.assert_incomplete()["run"]["suspect_ranks"], ([], [2]))

    def test_signals_to_the_launcher(self):
        def test(launcher):
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGKILL):
                process = self.start_held_run(launcher)
                process.send_signal(number)
                while launcher is SRUN and number == signal.SIGINT and process.poll() is None:
                    try:
                        process.wait(0.2)
                    except subprocess.TimeoutExpired:
                        process.send_signal(number)  # srun takes one Ctrl-C for a question
                self.finish(process)
                self.assert_nothing_left()
                self.assert_incomplete()

        self.each_launcher(test)

    def test_ctrl_c_on_a_bare_run(self):
        arguments = ["run", "--filter", "router", *QUICK, "--inject", "hang@0"]
        process = self.start(BINARY, *arguments, *self.new_out())
        self.wait_for_first_case()
        process.send_signal(signal.SIGINT)
        self.assertIn("the job got SIGINT", self.finish(process, 3).stdout)
        self.assertEqual((len(self.saved_run()["results"]), self.saved_run()["run"]["status"]), (1, "incomplete"))

    def test_scancel(self):
        for launcher in (SRUN, ["salloc", "-w", "n1,n2", "--ntasks-per-node=2", *MPIRUN[:3]]):
            process = self.start_held_run(launcher)
            self.launch(
                "scancel",
                wait_until(lambda: self.launch("squeue", "-h", "-t", "R", "-o", "%i").stdout.strip(), "the job showed"),
            )
            self.finish(process)
            self.assert_nothing_left()
            self.assertIn("SIGTERM", self.assert_incomplete()["run"]["reason"])


class FullDisk(ClusterTest):
    def test_every_case_that_ran_is_in_the_journal(self):
        def test(launcher):
            self.out = CLUSTER / "small/run"
            shutil.rmtree(self.out, ignore_errors=True)
            arguments = ["decode", "--arms", "tp1:bf16", "--context", SIXTEEN, *QUICK, "--json", "--out", self.out]
            process = self.launch(*launcher, BINARY, *arguments, exit_code=3)
            self.assertIn("No space left on device", process.stderr)
            run, printed = self.reported_run(), json.loads(process.stdout)
            self.assertEqual((run["run"]["status"], run["results"]), ("incomplete", printed["results"]))
            self.assertIn("No space left", run["run"]["reason"])
            self.assertTrue(0 < len(run["results"]) < 4 * run["run"]["planned_cases"])

        self.each_launcher(test)
