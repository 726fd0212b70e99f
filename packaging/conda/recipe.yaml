# From the project's root: rattler-build build --recipe packaging/conda -c conda-forge
# For a feedstock, replace `source` with a release's URL and checksum.
context:
  version: "0.1.0"

package:
  name: prepost
  version: ${{ version }}

source:
  path: ../..

build:
  number: 0
  skip: not linux
  script:
    # bindgen does not learn the compiler's search paths by itself.
    - export LIBCLANG_PATH=$BUILD_PREFIX/lib
    - export BINDGEN_EXTRA_CLANG_ARGS="--sysroot=$CONDA_BUILD_SYSROOT -I$PREFIX/include -I$($CC -print-file-name=include)"
    - export CPATH=$PREFIX/include LIBRARY_PATH=$PREFIX/lib
    - scripts/install "$PREFIX"

requirements:
  build:
    - ${{ compiler('rust') }}
    - ${{ compiler('c') }}
    - ${{ stdlib('c') }}
    - cmake
    # With later ones, the bindgen that ibverbs-sys asks for makes bindings that do not compile.
    - libclang <22
    - make
    - pkg-config
  host:
    # Built against these headers, the provider loads in every later libfabric.
    - libfabric 1.22.*
    - libnl
    - rdma-core
  # Only an MPI that has libfabric already loads the provider.
  ignore_run_exports:
    from_package: [libfabric]
  run_exports:
    - ${{ pin_subpackage('prepost', upper_bound='x.x') }}

tests:
  - package_contents:
      bin: [prepost]
      include: [prepost.h]
      files: [lib/libprepost.so.0, lib/prepost/libprepost_fi.so, lib/prepost/libprepost_ompi.so]
  - requirements:
      run:
        - ${{ compiler('c') }}
        - pkg-config
    script:
      - $CC $PREFIX/share/doc/prepost/examples/c/ping_pong.c $(pkg-config --cflags --libs prepost) -o ping_pong
      - prepost run -n 2 -- ./ping_pong

about:
  summary: Tagged messages over shared memory, TCP and RDMA verbs, for stock MPIs, C and Rust
  license: MIT OR Apache-2.0
  license_file: [LICENSE-MIT, LICENSE-APACHE]
