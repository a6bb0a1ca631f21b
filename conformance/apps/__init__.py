"""Real DAT applications: Intel MPI and NetPIPE."""
