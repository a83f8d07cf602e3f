"""`accept` across real nodes."""

import json
import os

from cluster import BINARY, MPIRUN, ROOT, SRUN, ClusterTest

ACCEPT = [BINARY, "accept", "--device", "cpu"]
FOUR_NODES = ["srun", "--mpi=pmix", "--nodes=4", "--ntasks-per-node=1"]
RAILS = """
trials = 5

[[stage]]
name = "rails"
on = "rails"
rounds = "all"
cases = ["collective/alltoall/f32/1048576"]

[[stage]]
name = "whole job"
on = "job"
cases = ["collective/all_reduce/f32/65536"]
"""


class AcceptAcrossNodes(ClusterTest):
    def accept(self, launcher, *arguments, exit_code):
        self.launch(*launcher, *ACCEPT, *arguments, *self.new_out(), exit_code=exit_code)
        verdict = self.saved_run()["verdict"]
        self.assertEqual(
            json.loads(self.launch(BINARY, "judge", self.out, "--json", exit_code=exit_code).stdout), verdict
        )
        return verdict

    def reproduce(self, finding):
        path = os.path.dirname(BINARY) + os.pathsep + os.environ["PATH"]
        return self.launch("sh", "-c", finding["reproduce"], PATH=path).stdout

    def test_healthy_nodes_pass_under_the_batch_script(self):
        sbatch = ["sbatch", "--wait", "--parsable", "--nodes=2", "--gpus-per-node=2", ROOT / "slurm/accept.sbatch"]
        job = self.launch(*sbatch, *ACCEPT[2:], "--expect-nodes", 2, "--expect-gpus-per-node", 2, RANKBENCH=BINARY)
        self.out = self.folder / f"rankbench-accept-{job.stdout.strip()}"
        run = self.saved_run()
        self.assertEqual((run["verdict"]["status"], run["verdict"]["pairs_tested"]), ("pass", 1))
        self.assertEqual({item["case"] for item in run["plan"]["cases"]}, {record["case"] for record in run["results"]})

    def test_a_slow_rank_is_named_and_a_later_run_of_its_node_clears_it(self):
        verdict = self.accept(SRUN, "--inject", "slow@3:10", exit_code=1)
        self.assertEqual([(item["hosts"], item["ranks"]) for item in verdict["findings"]], [(["n2"], [3])])
        self.assertEqual(verdict["exclude"], "n2")
        first = self.out
        self.accept(["srun", "--mpi=pmix", "-w", "n2", "--ntasks=2"], exit_code=0)
        self.launch(BINARY, "judge", first, self.out)

    def test_a_corrupt_rank_is_named_with_a_command_that_runs(self):
        verdict = self.accept(MPIRUN, "--inject", "corrupt@1", exit_code=1)
        (finding,) = verdict["findings"]
        self.assertEqual((finding["kind"], finding["hosts"], finding["ranks"]), ("gpu", ["n1"], [1]))
        self.assertIn(finding["case"], self.reproduce(finding))

    def test_a_dead_link_is_traced_to_its_node_and_the_rest_still_run(self):
        (self.folder / "rails.toml").write_text(RAILS)
        verdict = self.accept(FOUR_NODES, "--plan", "rails.toml", "--inject", "stall@2", "--timeout", 4, exit_code=1)
        self.assertEqual([(item["kind"], item["rule"]) for item in verdict["findings"]], [("node", "error")])
        self.assertEqual((verdict["exclude"], verdict["pairs_tested"], verdict["missing"]), ("n3", 6, []))
        self.assertEqual(verdict["findings"][0]["hosts"], ["gpu.rack1"])  # which Slurm calls n3
        self.assertIn("Collective test concluded", self.reproduce(verdict["findings"][0]))
        last = self.saved_run()["results"][-1]
        self.assertEqual((last["ranks"], last["status"]), ([0, 1, 3], "ok"))
