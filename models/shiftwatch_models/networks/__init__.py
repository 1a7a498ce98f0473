"""TAR, the Seq2Seq predictor and the layers that they are built from."""
