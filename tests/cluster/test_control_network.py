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

    def test_the_interface_is_the_default_routes_unless_the_site_has_chosen(self):
        """In a network of its own, where one rank sends nothing."""
        network = """
            mount -t sysfs none /sys && ip link set lo up
            ip link add docker0 type bridge && ip address add 172.17.0.1/16 dev docker0
            ip link add a0 type veth peer name b0
            ip address add 10.1.0.2/24 dev a0 && ip address add 10.2.0.2/24 dev b0
            for name in docker0 a0 b0; do ip link set $name up; done
            until ip link show b0 | grep -q 'state UP'; do sleep 0.1; done
            ip route add default via 10.2.0.1 && exec "$@"
        """
        alone = ["unshare", "--net", "--mount", "sh", "-ec", network, "sh", "env", "-u", "OMPI_MCA_btl_tcp_if_include"]

        def chosen(*settings):
            log = self.launch(*alone, "OMPI_MCA_btl=self", *settings, *RUN, *self.new_out()).stderr
            if "built without" in log:
                self.skipTest("this build has no CUDA")
            return self.saved_run()["ranks"][0]["environment"].get("OMPI_MCA_btl_tcp_if_include")

        self.assertEqual(chosen(), "b0")
        (self.folder / "openmpi-mca-params.conf").write_text("btl_tcp_if_exclude = docker0,lo\n")
        self.assertIsNone(chosen(f"OPAL_SYSCONFDIR={self.folder}"))
