"""rudapl beside UCX, libfabric and the bare mechanisms, measured alternately."""
