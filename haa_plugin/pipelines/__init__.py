"""One function per job: train, evaluate, calibrate, adapt and report."""
