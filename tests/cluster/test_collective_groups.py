"""`rankbench collective` on two nodes."""

from cluster import BINARY, MPIRUN, SRUN, ClusterTest

SWEEP = [BINARY, "all_reduce_perf", "-b", "4K", "-e", "4K", "-n", "2"]


class CollectiveGroups(ClusterTest):
    def test_groups_follow_the_nodes_and_only_two_whole_nodes_get_the_note(self):
        for launcher, groups, members, nodes in [
            (MPIRUN, "node", [[0, 1], [2, 3]], 1),
            (SRUN, "rail", [[0, 2], [1, 3]], 2),
            (SRUN, "pair", [[0, 1, 2, 3]], 2),
        ]:
            with self.subTest(groups):
                table = self.launch(*launcher, *SWEEP, "--groups", groups, *self.new_out()).stdout
                records = self.saved_run()["results"]
                self.assertEqual([record["ranks"] for record in records], members * 2)
                self.assertEqual({record["params"]["nodes"] for record in records}, {nodes})
                self.assertEqual("says nothing about the network" in table, groups == "pair")

    def test_a_process_for_each_node_is_told_to_start_a_rank_for_each_gpu(self):
        process = self.launch("srun", "--mpi=pmix", "-w", "n1,n2", *SWEEP, "-g", "4", exit_code=2)
        self.assertIn("srun --mpi=pmix -n 8 rankbench collective all_reduce -b 4K -e 4K -n 2", process.stderr)
