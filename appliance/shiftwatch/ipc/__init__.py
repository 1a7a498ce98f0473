"""Inter-process communication: the control socket and supervised child processes."""
