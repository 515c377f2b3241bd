"""What a suite may say: typed specs, loading and sweeps. No torch."""
