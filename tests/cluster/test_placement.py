from pathlib import Path

from cluster import BINARY, COLLECTIVES, ClusterTest, on_rank

PROBE = Path(BINARY).with_name("placement_probe")
TWO_NODES = ["srun", "--mpi=pmix", "-w", "n1,n2"]
HIDDEN = "do not see the other GPUs"


class Placement(ClusterTest):
    def place(self, *launcher):
        return self.launch("env", "-u", "CUDA_VISIBLE_DEVICES", *launcher, PROBE).stdout

    def test_every_way_of_asking_slurm_gives_each_rank_its_own_gpu(self):
        for flags, gpus, hidden in [
            ("--ntasks-per-node=2 --gpus-per-node=2", "n1:0 n1:1 n2:0 n2:1", False),
            ("--ntasks-per-node=2 --gpus-per-task=1", "n1:0 n1:1 n2:0 n2:1", True),
            ("--ntasks-per-node=2 --gpus-per-task=2", "n1:0 n1:3 n2:0 n2:3", True),
            ("--ntasks-per-node=2 --gpus-per-node=4 --gpu-bind=map_gpu:3,1", "n1:3 n1:1 n2:3 n2:1", True),
            ("--ntasks-per-node=2 --gpus-per-node=2 --distribution=cyclic", "n1:0 n2:0 n1:1 n2:1", False),
            ("-n3 --gpus-per-node=2", "n1:0 n1:1 n2:0", False),
        ]:
            with self.subTest(flags):
                printed = self.place(*TWO_NODES, *flags.split())
                self.assertEqual(printed.splitlines()[0].strip(), gpus)
                self.assertEqual(HIDDEN in printed, hidden)

    def test_ranks_that_see_overlapping_gpus_still_get_one_each(self):
        masks = ["--ntasks-per-node=4", "--gpus-per-node=4", "--gpu-bind=mask_gpu:0x3,0xc,0x3,0xc"]
        gpus = self.place("srun", "--mpi=pmix", "-w", "n1", *masks).splitlines()[0]
        self.assertEqual(sorted(gpus.split()), ["n1:0", "n1:1", "n1:2", "n1:3"])

    def test_mpirun_inside_sbatch(self):
        job = ["sbatch", "--wait", "-w", "n1,n2", "--ntasks-per-node=2", "--gpus-per-node=2", "-o", "printed"]
        self.launch("env", "-u", "CUDA_VISIBLE_DEVICES", *job, "--wrap", f"mpirun --bind-to none {PROBE}")
        self.assertIn("n1:0 n1:1 n2:0 n2:1", (self.folder / "printed").read_text())

    def test_hosts_that_differ_only_after_the_first_dot(self):
        launcher = ["srun", "--mpi=pmix", "-w", "n3,n4", "--ntasks-per-node=2", "--gpus-per-node=2"]
        self.assertIn("gpu.rack1:0 gpu.rack1:1 gpu.rack2:0 gpu.rack2:1", self.place(*launcher))
        self.launch(*launcher, BINARY, *COLLECTIVES, *self.new_out())
        run = self.saved_run()
        seats = [(rank["host"], rank["local_rank"]) for rank in run["ranks"]]
        self.assertEqual(seats, [("gpu.rack1", 0), ("gpu.rack1", 1), ("gpu.rack2", 0), ("gpu.rack2", 1)])
        self.assertEqual(run["results"][0]["params"]["nodes"], 2)

    def test_such_hosts_under_mpirun(self):
        launcher = ["mpirun", "--mca", "orte_keep_fqdn_hostnames", "1", "--bind-to", "none"]
        printed = self.place(*launcher, "-H", "gpu.rack1:2,gpu.rack2:1")
        self.assertIn("gpu.rack1:0 gpu.rack1:1 gpu.rack2:0", printed)

    def test_more_ranks_than_gpus(self):
        printed = self.place(*TWO_NODES, "--ntasks-per-node=3", "--gpus-per-node=2")
        self.assertIn("ranks 0, 2 on n1 would share one GPU", printed)
        self.assertIn("srun --mpi=pmix -N 2 --ntasks-per-node=2 --gpus-per-node=2", printed)

    def test_a_node_without_gpus_among_nodes_with(self):
        printed = self.place(*TWO_NODES, "--ntasks-per-node=1", *on_rank(1, "export CUDA_VISIBLE_DEVICES="))
        self.assertIn("no GPU for rank 1 on n2, though other ranks have one", printed)
        self.assertIn("--exclude=n2", printed)
