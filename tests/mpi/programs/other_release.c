/* Preloaded, it makes an Open MPI call itself a release that does not exist yet. */
const char ompi_version_string[] = "5.9.0";
