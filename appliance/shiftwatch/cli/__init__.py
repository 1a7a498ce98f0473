"""The command line. These modules import other packages lazily, to keep `--help` fast."""
