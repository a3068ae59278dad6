"""The client of Ray's GCS: protobuf on the wire, our model everywhere else."""
