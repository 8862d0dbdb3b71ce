"""Many runs under one policy: an A/B, a bisection, a confirmation or a suite."""
