"""From the project's root, with Spack 1.0 or later:

spack repo add packaging/spack/spack_repo/prepost
spack dev-build prepost@main
"""

from spack.package import (
    EnvironmentModifications,
    Executable,
    Prefix,
    Spec,
    depends_on,
    license,
    version,
)
from spack_repo.builtin.build_systems.generic import Package


class Prepost(Package):
    """Tagged messages over shared memory, TCP and RDMA verbs, for stock MPIs, C and Rust."""

    license("MIT OR Apache-2.0")

    # The source is the checkout at hand.
    has_code = False
    version("main")

    depends_on("c", type="build")
    depends_on("rust@1.88:", type="build")
    depends_on("cmake", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("llvm@:21+clang", type="build")
    depends_on("rdma-core")
    depends_on("libfabric@1.17:")

    sanity_check_is_file = ("bin/prepost", "lib/libprepost.so", "lib/prepost/libprepost_fi.so")

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        env.set("LIBCLANG_PATH", self.spec["llvm"].prefix.lib)
        for name in ["libfabric", "rdma-core"]:
            env.append_path("CPATH", self.spec[name].prefix.include)
        env.append_path("LIBRARY_PATH", self.spec["libfabric"].libs.directories[0])

    def install(self, spec: Spec, prefix: Prefix) -> None:
        Executable("./scripts/install")(prefix)
