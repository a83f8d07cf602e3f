from cluster import BINARY, QUICK, ClusterTest, messages


class Scale(ClusterTest):
    def test_64_ranks_on_four_nodes_merge_into_one_run(self):
        launcher = ["srun", "--mpi=pmix", "-N4", "--ntasks-per-node=16", "--distribution=cyclic"]
        process = self.launch(
            *launcher, BINARY, "run", "--filter", "digest/gemm/bf16|f32/8192$", *QUICK, *self.new_out()
        )
        run = self.saved_run()
        hosts = ["n1", "n2", "gpu.rack1", "gpu.rack2"]
        seats = [(rank["rank"], rank["host"], rank["local_rank"]) for rank in run["ranks"]]
        self.assertEqual(seats, [(rank, hosts[rank % 4], rank // 4) for rank in range(64)])
        everyone = list(range(64))
        self.assertEqual([record["ranks"] for record in run["results"]], [everyone] + [[rank] for rank in everyone])
        self.assertEqual({record["status"] for record in run["results"]}, {"ok"})
        self.assertEqual((run["run"]["outcome"], run["run"]["suspect_ranks"]), ("pass", []))
        self.assertEqual(self.launch(BINARY, "report", self.out / "journal.jsonl").stdout, process.stdout)
        self.assertFalse([line for line in messages(process) if "stuck" in line or "answering" in line])
