/* A library that wraps a call, as profiling tools do. */
#include <mpi.h>
#include <stdio.h>

int MPI_Comm_split_type(MPI_Comm comm, int kind, int key, MPI_Info info, MPI_Comm *made) {
    puts("profiled");
    return PMPI_Comm_split_type(comm, kind, key, info, made);
}
