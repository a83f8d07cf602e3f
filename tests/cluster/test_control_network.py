"""Which of Open MPI's transports carries control messages. This cluster has only loopback."""

from cluster import BINARY, SRUN, ClusterTest

BARE = ["env", "-u", "OMPI_MCA_pml", "-u", "OMPI_MCA_btl", "OMPI_MCA_pml_base_verbose=10"]
RUN = [BINARY, "run", "--filter", "router/64", "--trials", "2", "--warmup", "0"]


class ControlNetwork(ClusterTest):
    def settings(self, *flags, given=()):
        self.log = self.launch(*SRUN, *BARE, f"HOME={self.folder}", *given, *RUN, *flags, *self.new_out()).stderr
        environment = self.saved_run()["ranks"][3]["environment"]
        return environment.get("OMPI_MCA_pml"), environment.get("OMPI_MCA_btl")

    def test_a_job_for_gpus_uses_tcp_unless_the_user_has_chosen(self):
        settings = self.settings()
        if "built without" in self.log:
            self.skipTest("this build has no CUDA")
        self.assertEqual(settings, ("ob1", "self,vader,tcp"))
        self.assertNotIn("component cm", self.log)
        self.assertEqual(self.settings(given=["OMPI_MCA_btl=self,tcp"]), ("ob1", "self,tcp"))
        (self.folder / ".openmpi").mkdir()
        (self.folder / ".openmpi/mca-params.conf").write_text("# mine\npml = ob1,cm\n")
        self.assertEqual(self.settings(), (None, "self,vader,tcp"))
        self.assertIn("component cm", self.log)

    def test_on_cpus_mpi_carries_the_data_and_chooses_for_itself(self):
        self.assertEqual(self.settings("--device", "cpu"), (None, None))
